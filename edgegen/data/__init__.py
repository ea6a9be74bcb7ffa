"""Samples as users have them."""

from edgegen.data.archives import npz_bytes
from edgegen.data.samples import Data, Samples, load_samples

__all__ = ["Data", "Samples", "load_samples", "npz_bytes"]
