import pickle

import numpy as np

import modeleditor as me


def test_a_pickled_model_names_the_same_loader_in_every_release():
    model = me.Model()
    model.output(model.input("x", np.float32, [2]) + np.float32([1, 2]), name="y")
    stored = pickle.dumps(model, protocol=0)
    assert stored.startswith(b"cmodeleditor._model\nload\n")
    assert me.diff(pickle.loads(stored), model) == []
