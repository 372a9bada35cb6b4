"""Reranking, self-training, augmentation and styles, each built from the packages below this one."""
