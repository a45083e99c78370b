from importlib.util import find_spec

import torch

torch.ops.load_library(find_spec("twice._C").origin)
twice = torch.ops.twice.twice
