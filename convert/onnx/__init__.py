"""From an ONNX model to the source of a net, and its weights.

reading     the file, with its external data
translate   node by node to `terms`, by the rules in ops/; `values` tracks the batch
patterns    the layers that an exporter took apart
blocks      the model's modules as blocks
writing     the text, in the words of `spelling`
"""
