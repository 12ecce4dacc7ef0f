"""The chosen backend, whichever it is: checked calls, contexts and cores."""
