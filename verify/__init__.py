"""The faithfulness harness: does the code that would ship compute the denotation?"""
