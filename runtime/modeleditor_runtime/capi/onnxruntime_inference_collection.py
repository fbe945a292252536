"""Where onnxruntime keeps its Python classes."""

from .._api import *
from .._api import InferenceSession as Session
from .._session.values.devices import get_ort_device_type, get_vendor_id_for_device_type
