"""Samples as users have them."""

from edgegen.data.archives import npz_bytes
from edgegen.data.samples import Data, Samples, load_samples
