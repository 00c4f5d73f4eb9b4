"""The processes of a trial, from the template's fork to the last child's end."""
