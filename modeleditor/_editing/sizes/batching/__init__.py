"""Rewriting a model so that it gives each sample of a batch what it gave that sample alone.

`following` lists the `ways` in which each node can hold the batch, `placing` chooses those that fit together,
and `writing` makes the edits that they need.
"""
