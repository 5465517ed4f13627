"""Serve the prompts of agentfold sessions: see `serve`."""

from ._agent import Agent, Answer, Attachment, Tool
from ._gateway import FencedError, GatewayError
from ._serve import Handler, Options, run, serve
from ._turn import Message, Resumed, ToolCall, Turn

__all__ = [
    "Agent",
    "Answer",
    "Attachment",
    "FencedError",
    "GatewayError",
    "Handler",
    "Message",
    "Options",
    "Resumed",
    "Tool",
    "ToolCall",
    "Turn",
    "run",
    "serve",
]
