"""Usage: client.py CHECK

Runs one check with OpenAI's client, against the gateway at OPENAI_BASE_URL. The keys of main.tf are in KEY_ALL,
KEY_SEARCH and KEY_SLOW.
"""

import math
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import openai

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
TEXTS = ["Paris is the capital of France.", "Bananas are yellow."]
# This many tokens must take longer than a stopping pod's preStop pause.
TOKENS = 750


def connect(key="ALL"):
    """A client that does not hide failures by retrying."""
    return openai.OpenAI(api_key=os.environ[f"KEY_{key}"], max_retries=0)


def ask(client, model, max_tokens=12, **options):
    return client.chat.completions.create(
        model=model, messages=QUESTION, temperature=0, max_tokens=max_tokens, **options
    )


def answer(client, model):
    return ask(client, model).choices[0].message.content


def expect_error(kind, status, call):
    try:
        result = call()
    except kind as error:
        assert error.status_code == status, error
        assert error.body["message"], error
        return error
    raise AssertionError(f"expected {status}, got {result}")


def chat():
    for name in ["chat", "assistant"]:
        text = answer(connect(), name)
        assert "Paris" in text, text


def stream():
    client = connect()
    choices = [chunk.choices[0] for chunk in ask(client, "chat", stream=True)]
    assert len(choices) > 2, choices
    assert choices[-1].finish_reason, choices
    assert "".join(choice.delta.content or "" for choice in choices) == answer(client, "chat"), choices


def adapter():
    client = connect()
    adapted = ask(client, "random")
    assert adapted.model == "random", adapted
    assert adapted.choices[0].message.content != answer(client, "chat"), adapted


def embeddings():
    texts = [QUESTION[0]["content"], *TEXTS]
    result = connect("SEARCH").embeddings.create(model="embed", input=texts)
    question, related, unrelated = (item.embedding for item in result.data)
    assert len(question) == 384, question
    assert math.dist(question, related) < math.dist(question, unrelated), result


def rerank():
    request = {"model": "rerank", "query": QUESTION[0]["content"], "documents": TEXTS[::-1]}
    result = connect("SEARCH").post("/rerank", body=request, cast_to=object)
    assert [item["document"]["text"] for item in result["results"]] == TEXTS, result


def models():
    expected = {"ALL": ["assistant", "chat", "embed", "random", "rerank"], "SEARCH": ["embed", "rerank"]}
    for key, names in expected.items():
        listed = sorted(model.id for model in connect(key).models.list())
        assert listed == names, listed


def errors():
    client = connect()
    expect_error(openai.AuthenticationError, 401, lambda: ask(client.with_options(api_key="wrong"), "chat"))
    expect_error(openai.NotFoundError, 404, lambda: ask(client, "absent"))
    expect_error(openai.NotFoundError, 404, lambda: ask(connect("SEARCH"), "chat"))
    expect_error(openai.APIStatusError, 413, lambda: client.embeddings.create(model="embed", input="a" * 300_000))
    # This one is vLLM's own, which the gateway passes on.
    expect_error(openai.BadRequestError, 400, lambda: ask(client, "chat", max_tokens=-1))

    slow = connect("SLOW")
    ask(slow, "chat", max_tokens=1)
    limited = expect_error(
        openai.RateLimitError, 429, lambda: [slow.embeddings.create(model="embed", input="a") for _ in range(20)]
    )
    assert int(limited.response.headers["retry-after"]) > 0, limited


def read_stream(tokens, on_progress):
    """Fails unless every token arrives. `on_progress` gets the number of chunks so far."""
    options = {"stream_options": {"include_usage": True}, "extra_body": {"ignore_eos": True}}
    for count, chunk in enumerate(ask(connect(), "chat", max_tokens=tokens, stream=True, **options)):
        on_progress(count)
        last = chunk
    assert last.usage, f"the stream was cut after {last}"
    assert last.usage.completion_tokens == tokens, last


def one_stream():
    """Prints a line once the stream is open."""

    def on_progress(count):
        if count == 1:
            print("open", flush=True)

    read_stream(TOKENS, on_progress)


def steady_traffic():
    """Prints a line once a stream is open, and goes on until standard input closes.

    Each stream starts the next at its middle, so one always has half its length to go. Short requests run beside them.
    """
    client, stop, futures = connect(), threading.Event(), []
    with ThreadPoolExecutor() as pool:

        def on_progress(count):
            if count == 1:
                print("open", flush=True)
            if count == TOKENS and not stop.is_set():
                futures.append(pool.submit(read_stream, 2 * TOKENS, on_progress))

        def keep_asking():
            while not stop.wait(0.5):
                ask(client, "chat", max_tokens=1)

        futures += [pool.submit(read_stream, 2 * TOKENS, on_progress), pool.submit(keep_asking)]
        sys.stdin.read()
        stop.set()
        for future in futures:
            future.result()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
