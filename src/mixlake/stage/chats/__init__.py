"""Chats: from a column of messages, through a template, to tokens with a loss mask."""
