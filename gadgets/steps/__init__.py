"""The work of the longer gadgets, in modules named like theirs.

A gadget's own module declares it, and imports its work only when it is called. So `lggs check` and
`lggs gadgets` do not wait for PyTorch.
"""
