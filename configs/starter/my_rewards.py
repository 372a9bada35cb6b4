"""Your own rewards. A function gets a batch and returns a number for each row; higher is better.

It is called with the arguments that it names: completions, sources, prompts, references, completion_ids, or any
column of your data.
"""

import re

CHATTY = re.compile(r"\b(a lot|lots|really|pretty|got|stuff|things?|big|kind of)\b|n't\b", re.IGNORECASE)


def no_chatty_words(completions: list[str]) -> list[float]:
    return [-float(len(CHATTY.findall(text))) for text in completions]
