"""Sample the demo corpus's machine functions: `python scripts/sample_demo.py`.

Each model gets the `def` line of a standard-library function and a sentence about it, and writes
the body. The sentence is not kept. A function is kept only if the model ended it and it parses.
"""

import json
import random
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from codeprint.corpus.readers.demo import MACHINE_ROWS, Function, functions_in, library_functions

AUTHORS = {
    "smollm2-135m": ("HuggingFaceTB/SmolLM2-135M", 360),
    "smollm2-360m-instruct": ("HuggingFaceTB/SmolLM2-360M-Instruct", 180),
}
BATCH, MAX_TOKENS, TEMPERATURE, TOP_K = 48, 400, 0.7, 40
DEDENT = re.compile(r"\n(?=\S)")


def prompt_for(function: Function, tokenizer: Any) -> str:
    head = function.code.partition("\n")[0]
    about = f"{function.name}. {function.summary}".strip()
    if tokenizer.chat_template is None:
        return f"# {about}\n{head}"
    request = [{"role": "user", "content": f"Implement this in Python: {about}"}]
    chat = tokenizer.apply_chat_template(request, tokenize=False, add_generation_prompt=True)
    return f"{chat}```python\n{head}"


@torch.inference_mode()
def bodies(model: Any, tokenizer: Any, prompts: list[str]) -> Iterator[tuple[int, str]]:
    """Yield (prompt number, body) as each body ends. Finished rows leave the batch."""
    inputs = tokenizer(prompts, return_tensors="pt", padding=True)
    ids, mask, cache = inputs.input_ids, inputs.attention_mask, None
    written: dict[int, list[int]] = {number: [] for number in range(len(prompts))}
    for _ in range(MAX_TOKENS):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        out = model(ids, mask, positions, cache, use_cache=True, logits_to_keep=1)
        top = (out.logits[:, -1].float() / TEMPERATURE).topk(TOP_K)
        ids = top.indices.gather(1, torch.multinomial(top.values.softmax(-1), 1))
        going = []
        for slot, number in enumerate(list(written)):
            written[number].append(int(ids[slot]))
            text = tokenizer.decode(written[number], skip_special_tokens=True)
            if DEDENT.search(text) or ids[slot] == tokenizer.eos_token_id:
                del written[number]
                yield number, DEDENT.split(text)[0]
            else:
                going.append(slot)
        if not going:
            return
        cache = out.past_key_values
        if len(going) < len(ids):
            cache.batch_select_indices(torch.tensor(going))
        ids, mask = ids[going], torch.nn.functional.pad(mask[going], (0, 1), value=1)


def sample(name: str, count: int, pool: list[Function]) -> list[str]:
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    kept: list[str] = []
    while len(kept) < count:
        batch = [pool.pop() for _ in range(BATCH)]
        for number, body in bodies(model, tokenizer, [prompt_for(f, tokenizer) for f in batch]):
            head = batch[number].code.partition("\n")[0]
            try:
                kept += [function.code for function in functions_in(head + body)]
            except SyntaxError:
                continue
        print(f"{name}: {len(kept)} of {count}", file=sys.stderr)
    return kept


def main() -> None:
    warnings.simplefilter("ignore")  # Python warns about the models' escape sequences.
    torch.manual_seed(0)
    pool = library_functions(prompts=True)
    random.Random(0).shuffle(pool)
    lines = [
        json.dumps({"label": label, "code": code}) + "\n"
        for label, (name, count) in AUTHORS.items()
        for code in sample(name, count, pool)
    ]
    MACHINE_ROWS.write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
