"""Runs prompts through the official Python SDK, and prints a line of JSON for what each run collects.

Its arguments are dsh's executable, its home, the workspace, and then a session's id and a prompt for each run.
"""

import json
import sys

from deepseek_harness import DeepSeekHarness, Notification
from deepseek_harness.api import final_response, finish_reason


def report(response: str, reason: str | None, notifications: list[Notification]) -> None:
    frames = [{"method": n.method, "params": n.payload} for n in notifications]
    print(json.dumps({"finalResponse": response, "finishReason": reason, "notifications": frames}), flush=True)


def run(harness: DeepSeekHarness, session_id: str, prompt: str) -> None:
    """Reports a run. If that started a subagent, it also reports all up to the end of the turn that follows."""
    with harness.client.subscribe_session_notifications(session_id) as subscription:
        result = harness.run(prompt, session_id=session_id)
        report(result.final_response, result.finish_reason, result.notifications)
        if not any(n.method == "subagent.started" for n in result.notifications):
            return
        seen: list[Notification] = []
        while [n.payload for n in seen].count({"sessionId": session_id, "status": "idle"}) < 2:
            seen.append(subscription.next())
    seen = seen[seen.index(result.notifications[0]) :]  # a run begins at its prompt's receipt
    of_root = (n.payload.get("event") for n in seen if n.payload.get("sessionId") == session_id)
    events = [event for event in of_root if isinstance(event, dict)]
    report(final_response(events), finish_reason(events), seen)


def main(executable: str, home: str, workspace: str, *runs: str) -> None:
    with DeepSeekHarness(dsh_bin=executable, dsh_home=home, cwd=workspace, model="deepseek-flash") as harness:
        for session_id, prompt in zip(runs[::2], runs[1::2], strict=True):
            run(harness, session_id, prompt)


if __name__ == "__main__":
    main(*sys.argv[1:])
