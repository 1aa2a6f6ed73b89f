"""The scripted model of every agent framework: it calls the tool `echo` three times, one call a turn."""

import json

CALLS = 3


def should_call_again(results):
    """Takes the tool results that the model has been shown, and prints the newest as one line of JSON."""
    if results:
        print(json.dumps(str(results[-1])), flush=True)
    return len(results) < CALLS
