"""The tensor work behind the model metrics. Only these modules import torch at the top."""
