"""An eval whose model makes the given tool calls. As a program: inspect_task.py CONFIG COMMAND."""

import sys
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session, text_editor

MODEL = "mockllm/model"


def run(sandbox, calls, sample=None, **options):
    """Gives the eval's log."""
    outputs = [ModelOutput.for_tool_call(MODEL, name, arguments) for name, arguments in calls]
    outputs.append(ModelOutput.from_content(MODEL, "done"))
    for output in outputs:
        # Otherwise the mock counts tokens, with a vocabulary that it downloads.
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    task = Task(
        dataset=[Sample("Work.", target="done", **sample or {})],
        solver=[use_tools(bash(), text_editor(), bash_session()), generate()],
        scorer=includes(),
        sandbox=sandbox,
    )
    model = get_model(MODEL, custom_outputs=outputs, memoize=False)
    [log] = eval(task, model, display="none", log_dir=str(Path.home() / "logs"), **options)
    return log


def replies(log):
    """What the tools gave back."""
    assert log.status == "success", log.error
    tools = [message for message in log.samples[0].messages if message.role == "tool"]
    assert [message.error for message in tools] == [None] * len(tools)
    return [message.text for message in tools]


if __name__ == "__main__":
    run(("immure", sys.argv[1]), [("bash", {"command": sys.argv[2]})])
