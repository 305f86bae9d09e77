"""What the pages share: the frame, the selection, text, tables and figures."""
