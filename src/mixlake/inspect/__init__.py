"""Look into a lake or an export: its summary, a document's fate, a report, an audit."""
