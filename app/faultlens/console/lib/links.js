// The console's own addresses.

import { path, queryString } from "./api.js";

export const links = {
  stream: (name, query) => path`#/streams/${name}` + queryString(query),
  alarm: (id) => path`#/alarms/${id}`,
  alarms: (query) => `#/alarms${queryString(query)}`,
  model: (name, tab = "summary", query) => path`#/models/${name}/${tab}` + queryString(query),
  fit: (query) => `#/fit${queryString(query)}`,
  newStream: (query) => `#/new-stream${queryString(query)}`,
};

/** Open an address, afresh if it is the current one. */
export function go(address) {
  if (location.hash === address) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = address;
}

/** Keep the page's state in its address, without opening it again. */
export const remember = (address) => history.replaceState(null, "", address);
