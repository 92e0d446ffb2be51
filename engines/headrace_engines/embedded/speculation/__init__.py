"""Speculative decoding: guess a stream's next tokens, and check them all in one pass.

A draw is a function of the seed, the position and the logits. A guess counts only if it is the
token that is then drawn, so guesses change how soon an answer comes, and never the answer.
"""
