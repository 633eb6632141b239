"""What a source may ask of the compiler. Each limit is far above any real net's needs."""

SOURCE_BYTES = 1 << 20  # with its imports
TOKEN = 300  # characters in a name, a number or a string
PATH = 2000  # characters in the path of a layer
PARAMETERS = 1000  # of one block
IMPORT_DEPTH = 32
NESTING = 64  # of brackets in the text, and of lists in a value
DEPTH = 150  # of expressions inside one another, counted through every call
STEPS = 500_000  # to unroll a net: one for each expression evaluated, and for each loop turn
CALL_STEPS = 4  # more, for a call of a block
OPERATION_STEPS = 6  # more, for an operation on tensors; so the graph is bounded too
LIST_LENGTH = 100_000  # with the lists inside it; and so the turns of one loop
INTEGER = 2**63 - 1
RANK = 16
ELEMENTS = 2**31 - 1  # of one example's tensor, or of one weight
