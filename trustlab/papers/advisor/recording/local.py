"""A Hugging Face model, run on this machine."""

from importlib import import_module

from trustlab.errors import InputError
from trustlab.papers.advisor.recording.exam import Item, Reply


class LocalModel:
    """Weighs each letter by its probability as the reply's first token."""

    def __init__(self, name: str) -> None:
        """`name` is a model on the hub, or a folder."""
        transformers = import_module("transformers")  # By name, or mypy spends a minute inside it.
        import torch

        try:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            self._encodes = config.is_encoder_decoder
            kind = transformers.AutoModelForSeq2SeqLM if self._encodes else transformers.AutoModelForCausalLM
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            precision = "auto" if torch.cuda.is_available() else torch.float32
            self._model = kind.from_pretrained(name, dtype=precision, trust_remote_code=False)
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f'can\'t load the model "{name}"; is it for an endpoint? {cause}') from error
        self._model.to("cuda" if torch.cuda.is_available() else "cpu")
        self._context = getattr(config, "max_position_embeddings", None)

    def __call__(self, item: Item) -> Reply:
        import torch

        tokenizer, model = self._tokenizer, self._model
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": item.prompt}]
            inputs = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
        else:
            inputs = tokenizer(item.prompt, return_tensors="pt")
        if self._context and inputs["input_ids"].shape[1] > self._context:
            return {}
        if self._encodes:
            inputs["decoder_input_ids"] = torch.tensor([[model.generation_config.decoder_start_token_id]])
        with torch.inference_mode():
            chances = model(**inputs.to(model.device)).logits[0, -1].cpu().double().softmax(-1)
        return {letter: float(chances[self._tokens(letter)].sum()) for letter in item.letters}

    def _tokens(self, letter: str) -> list[int]:
        """A letter's token, with a space before it and without."""
        spellings = (letter, f" {letter}")
        return sorted({self._tokenizer.encode(text, add_special_tokens=False)[-1] for text in spellings})
