// Reading model versions.

import { get, path } from "./api.js";

const versions = new Map();

/** A version never changes, so it is fetched once. Do not rely on its `active`. */
export async function modelVersion(name, version) {
  const key = `${name}/${version}`;
  if (!versions.has(key)) versions.set(key, await get(path`models/${name}`, { version }));
  return versions.get(key);
}

/** The part of a model that judges `recipe`: the whole of it, unless it was fitted with `by`. */
export const baselineOf = (model, recipe) => model.recipes?.find(({ name }) => name === recipe) ?? model;

export const baselinesOf = (model) => (model.recipes?.length ? model.recipes : [model]);
