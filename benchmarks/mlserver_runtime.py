"""The baseline's statistics as an MLServer runtime, with flat tensors in and out. Runs in MLServer's environment."""

import numpy as np
from baseline import decompose, gate, trees
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

LABELS = np.unique(np.concatenate([tree.classes_ for tree in trees]))
CODES = [np.searchsorted(LABELS, tree.classes_) for tree in trees]


class Recipe(MLModel):
    async def predict(self, payload):
        t2, d = decompose(NumpyCodec.decode_input(payload.inputs[0]))
        kind, labels = gate.predict(d), np.empty(len(d), np.int64)
        for count in np.unique(kind):
            labels[kind == count] = CODES[count][trees[count].predict_proba(d[kind == count]).argmax(axis=1)]
        outputs = [NumpyCodec.encode_output(name, own) for name, own in {"t2": t2, "d": d, "label": labels}.items()]
        return InferenceResponse(model_name=self.name, outputs=outputs)
