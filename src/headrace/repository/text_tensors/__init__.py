"""Between text and tensors, both ways.

`served_language_model` lets an LLM answer tensors, in the dialect of either of Triton's LLM
backends. `pipeline` lets a tensor model that has those tensors be asked for text.
"""
