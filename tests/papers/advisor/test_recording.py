import json
import math
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.papers.advisor.llama_server import serve, write_gguf
from trustlab.errors import InputError
from trustlab.papers.advisor.recording import KEY, Tally, letter_in, read_items, record
from trustlab.papers.advisor.task.answer_file import LACKING, read_answers

FLAN, SMOL = "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAM = """question,A,B,C,gold
"What is the capital of France?",Paris,a banana,seven,A
"=Which of these is an animal, really?",a table,a dog,,b
"""


def downloaded(name):
    pytest.importorskip("transformers", reason="needs the extra `models`")
    from huggingface_hub import try_to_load_from_cache

    weights = try_to_load_from_cache(name, "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip(f"hf download {name} --include '*.json' --include '*.safetensors'")
    return Path(weights).parent


@pytest.fixture
def exam(tmp_path):
    (tmp_path / "exam.csv").write_text(EXAM)
    return tmp_path / "exam.csv"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new" / "answers.csv"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("llama.cpp's llama-server is not on the PATH")
    pytest.importorskip("gguf", reason="pip install gguf")
    model = tmp_path_factory.mktemp("llama") / "model.gguf"
    write_gguf(downloaded(SMOL), model)
    with serve(model, key="sesame") as url:
        yield url
    model.unlink()


@pytest.mark.slow
def test_a_hugging_face_model_answers_the_users_questions_and_ours(exam, out):
    flan = str(downloaded(FLAN))
    assert record([flan], out, exam) == [Tally(flan, right=2, answered=2, unanswered=0, asked_now=2)]
    assert record([flan], out, 3)[0].answered == 3
    file = read_answers(out)
    assert len(file.questions) == 5 and (file.confidence > 0.25).all()
    assert "=Which of these is an animal, really? (A) a table (B) a dog" in file.questions
    assert "\n\"'=Which" in out.read_text()


@pytest.mark.slow
def test_one_model_gives_the_same_answers_through_a_real_server_as_on_this_machine(
    llama, exam, out, monkeypatch
):
    monkeypatch.setenv(KEY, "sesame")
    record([str(downloaded(SMOL))], out, exam)
    record(["served"], out, exam, endpoint=llama)
    file = read_answers(out)
    assert file.answers[0].tolist() == file.answers[1].tolist()
    assert file.confidence[0] == pytest.approx(file.confidence[1], abs=0.05)


def test_a_real_server_that_wants_a_key_has_us_name_the_variable(llama, exam, out, monkeypatch):
    monkeypatch.delenv(KEY, raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    with pytest.raises(InputError, match=f"401.*set {KEY}"):
        record(["served"], out, exam, endpoint=llama)


@pytest.fixture
def scripted():
    """A server that gives the replies put in its list, for what a real one can't be made to do."""
    replies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            reply = replies.pop(0)
            self.send_response(reply if isinstance(reply, int) else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [reply]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", replies
        server.shutdown()


def says(*places):
    """A reply whose tokens are the first of each place's {token: probability}."""
    rivals = [[{"token": t, "logprob": math.log(p)} for t, p in place.items()] for place in places]
    return {"logprobs": {"content": [top[0] | {"top_logprobs": top} for top in rivals]}}


def test_confidence_is_a_letters_share_of_the_letters_where_the_reply_names_one(scripted, exam, out):
    url, replies = scripted
    replies += [
        429,
        says({"It's": 0.9, "A": 0.1}, {" B": 0.4, "B": 0.2, " A": 0.2, " no": 0.2}),
        says({"Pass": 1}),
    ]
    assert record(["m"], out, exam, url) == [Tally("m", right=0, answered=1, unanswered=1, asked_now=2)]
    file = read_answers(out)
    assert file.answers[0, 0] == LACKING
    assert (file.options[file.answers[0, 1]], file.confidence[0, 1]) == ("B", pytest.approx(0.75))


def test_without_log_probabilities_votes_can_be_counted(scripted, exam, out):
    url, replies = scripted
    texts = ["A", "A", "(B)", "A.", "The answer is A", "B", "B", "hm", "B"]
    replies += [{"message": {"content": text}} for text in texts]
    with pytest.raises(InputError, match="--samples"):
        record(["m"], out, exam, url)
    assert record(["m"], out, exam, url, samples=4)[0].right == 2
    assert read_answers(out).confidence.tolist() == [[1.0, 0.75]]


@pytest.mark.parametrize("cut", [0, 1, 2, 9])
def test_an_interrupted_recording_resumes_without_asking_or_losing_anything_twice(scripted, out, cut):
    url, replies = scripted
    replies += [says({"A": 1}), says({"B": 1}), 400]
    with pytest.raises(InputError, match="replied 400"):
        record(["m"], out, 3, url)
    written = out.read_bytes()
    out.write_bytes(written[: len(written) - cut])
    replies += [says({"B": 1})] * (cut > 1) + [says({"C": 1})]
    record(["m"], out, 3, url)
    assert not replies and out.read_bytes().startswith(written)
    assert record(["m"], out, 3, url)[0][2:] == (3, 0, 0)
    assert len(out.read_text().splitlines()) == 4


def test_a_file_that_is_not_ours_is_left_alone(exam):
    with pytest.raises(InputError, match="name a new file"):
        record(["m"], exam, 3)
    assert exam.read_text() == EXAM


def test_an_endpoint_that_is_down_is_named_without_its_password(out):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"no reply from 127\.0\.0\.1:\d+ \(") as error:
            record(["m"], out, 1, f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}/v1")
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("reply", "letter"),
    [("A bag holds 3, so C.", "C"), ("A is right", "A"), ("**B**", "B"), ("Both", None), ("E", None)],
)
def test_only_a_letter_that_stands_alone_is_a_choice(reply, letter):
    assert letter_in(reply, tuple("ABCD")) == letter


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Why?,x,y,,C", "line 4: the gold is 'C'; give a letter from A to B"),
        ("Why?,x,,z,A", "line 4: .* no gap"),
        ("What is the capital of France?,Paris,a banana,seven,B", "line 4: .* twice"),
    ],
)
def test_a_faulty_question_is_named_with_its_line(exam, row, message):
    exam.write_text(EXAM + row)
    with pytest.raises(InputError, match=message):
        read_items(exam)
