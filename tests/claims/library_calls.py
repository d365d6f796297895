def whole(op, input_count=2):
    """The record of a call whose first input and first output are bfloat16."""
    return (op, "bfloat16", "bfloat16", input_count)
