"""Answers, one question a file: plain arguments in, a table or a small record out."""
