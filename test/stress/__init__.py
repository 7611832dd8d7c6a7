"""A seeded, model-based stress test, which test/server/test_stress.py drives.

The seed fixes each actor's stream of choices, but not how the actors interleave.
"""
