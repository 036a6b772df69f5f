//! A batch line's `messages`, models with no template, and models that think.

use std::fs;

use serde_json::{Value, json};

use crate::command::*;

/// Writes tool calls, and neither ids nor names.
const TOOLS: &str = "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}\
    {% for call in m.tool_calls %}{{ call.function.name }}{{ call.function.arguments | tojson }}\
    {% endfor %}<|im_end|>{% endfor %}{{ '<|im_start|>assistant ' if add_generation_prompt }}";

/// The tiny model, with changed files.
struct Model(Folder, &'static str);

impl Model {
    fn with_config(config: Value) -> Self {
        let folder = Folder::new();
        for name in ["config.json", "model.safetensors", "tokenizer.json"] {
            fs::copy(fixture(&format!("qwen3/{name}")), folder.path(name)).unwrap();
        }
        folder.write("tokenizer_config.json", config.to_string());
        Self(folder, ".")
    }

    fn with_template(template: &str) -> Self {
        Self::with_config(json!({"eos_token": "<|im_end|>", "chat_template": template}))
    }

    fn edit(self, name: &str, change: impl FnOnce(&mut Value)) -> Self {
        let mut file = serde_json::from_str(&self.0.read(name)).unwrap();
        change(&mut file);
        self.0.write(name, file.to_string());
        self
    }

    fn gguf(change: impl FnOnce(&mut Vec<u8>)) -> Self {
        let (folder, mut bytes) = (Folder::new(), fs::read(MODEL).unwrap());
        change(&mut bytes);
        folder.write("m.gguf", bytes);
        Self(folder, "m.gguf")
    }

    fn batch(&self, line: Value, flags: &[&str]) -> Ended {
        self.0.write("in.jsonl", line.to_string());
        let job = ["run", self.1, "--no-gpu", "--batch-jsonl", "in.jsonl"];
        self.0.tenon(&[&job, flags].concat(), "")
    }

    fn plan(&self, messages: Value, flags: &[&str]) -> Ended {
        let flags = [&["--dry-run", "--json"], flags].concat();
        self.batch(json!({"messages": messages}), &flags)
    }

    #[track_caller]
    fn prompt(&self, messages: Value) -> Value {
        self.plan(messages, &[]).exits(0).json()["first_prompt"].take()
    }

    #[track_caller]
    fn assert_refuses(&self, messages: Value, flags: &[&str], cause: &str) {
        let refusal = &self.plan(messages, flags).exits(16).json()["refused"][0];
        assert_eq!(refusal["error_kind"], "invalid_input");
        assert!(
            refusal["error"].as_str().unwrap().contains(cause),
            "{refusal}"
        );
    }
}

fn turn(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn calls(ids: &[&str], arguments: Value) -> Value {
    let function = json!({"name": "add", "arguments": arguments});
    let call = |id| json!({"id": id, "type": "function", "function": function});
    json!({"role": "assistant", "content": null, "tool_calls": Value::from_iter(ids.iter().map(call))})
}

fn result(id: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "name": "add", "content": "3"})
}

/// Where the first `text` in a GGUF file ends.
fn after(bytes: &[u8], text: &str) -> usize {
    memchr::memmem::find(bytes, text.as_bytes()).unwrap() + text.len()
}

#[test]
fn tool_calls_and_text_parts_reach_the_template() {
    let question = json!({"role": "user", "refusal": null, "annotations": [], "content": [
        {"type": "text", "text": "One "}, {"type": "text", "text": "and two?"}]});
    for arguments in [json!({"b": 1, "a": [2.5]}), json!(r#"{"b":1,"a":[2.5]}"#)] {
        let messages = json!([question, calls(&["c1"], arguments), result("c1")]);
        assert_eq!(
            Model::with_template(TOOLS).prompt(messages),
            "<|im_start|>user One and two?<|im_end|>\
             <|im_start|>assistant add{\"b\": 1, \"a\": [2.5]}<|im_end|>\
             <|im_start|>tool 3<|im_end|><|im_start|>assistant "
        );
    }
}

#[test]
fn each_template_gets_tool_calls_in_the_form_that_it_reads() {
    let messages = json!([
        calls(&["c1", "c2"], json!({"a": 1})),
        result("c2"),
        result("c1")
    ]);
    let each = "{% for c in m.tool_calls %}{{ c.id + ARGUMENTS }}{% endfor %}";
    let (object, text) = ("c.function.arguments | tojson", "c.function.arguments");
    for (body, arguments, written) in [
        ("{{ m.content + '' }}CALLS", object, r#"{"a": 1}"#),
        (
            "{% if m.content is none %}CALLS{% else %}{{ m.content }}{% endif %}",
            object,
            r#"{"a": 1}"#,
        ),
        ("{{ m.content }}CALLS", text, r#"{"a":1}"#),
    ] {
        let each = each.replace("ARGUMENTS", &format!("c.function.name + {arguments}"));
        let body = body.replace("CALLS", &each);
        let template = format!(
            "{{% for m in messages %}}{body}{{{{ m.name ~ m.tool_call_id }}}}{{% endfor %}}"
        );
        assert_eq!(
            Model::with_template(&template).prompt(messages.clone()),
            format!("c1add{written}c2add{written}3addc23addc1")
        );
    }
}

#[test]
fn what_a_turn_holds_and_cannot_be_honoured_is_refused_by_name() {
    let (user, call) = (turn("user", "Hi"), calls(&["c1"], json!({})));
    let with = |turn: &Value, field: &str, value: Value| {
        let mut turn = turn.clone();
        turn[field] = value;
        turn
    };
    let named = |turn: &Value| with(turn, "name", json!("Ada"));
    let model = Model::with_template(TOOLS);
    let image = json!([{"type": "image_url", "image_url": {"url": "x"}}]);
    for (messages, cause) in [
        (json!([with(&user, "content", image)]), "image_url"),
        (json!([with(&user, "audio", json!({}))]), "audio"),
        (
            json!([with(&user, "tool_call_id", json!("c1"))]),
            "`tool_call_id`",
        ),
        (json!([with(&call, "role", json!("user"))]), "`tool_calls`"),
        (json!([named(&user)]), "`name` of this user turn"),
        (json!([named(&turn("system", "Be brief.")), user]), "`name`"),
        (
            json!([user, call, named(&result("c1"))]),
            "`name` of this tool turn",
        ),
        (
            json!([
                user,
                calls(&["c1", "c2"], json!({})),
                result("c2"),
                result("c1")
            ]),
            "`tool_call_id`",
        ),
        (
            json!([user, calls(&["c1"], json!("{broken")), result("c1")]),
            "`arguments`",
        ),
        (
            json!([user, calls(&["c1"], json!(r#"{"a": 1e999}"#)), result("c1")]),
            "too large",
        ),
        (json!([user, call]), "cannot be continued"),
    ] {
        model.assert_refuses(messages, &[], cause);
    }
    model.assert_refuses(json!([named(&user)]), &["--raw"], "`name`");

    Model::gguf(|_| ()).assert_refuses(json!([user, call, result("c1")]), &[], "`tool_calls`");
    let without_results = TOOLS.replace("in messages", "in messages if m.role != 'tool'");
    Model::with_template(&without_results).assert_refuses(
        json!([user, call, result("c1")]),
        &[],
        "`content` of this tool turn",
    );
}

#[test]
fn a_system_turn_that_goes_only_with_a_last_user_turn_is_not_lost() {
    let template = "{% for m in messages if m.role != 'system' %}\
        {{ messages[0].content if loop.last and m.role == 'user' }}[{{ m.content }}]{% endfor %}";
    let messages = json!([
        turn("system", "Be brief."),
        turn("user", "Hi"),
        turn("assistant", "He")
    ]);
    assert_eq!(
        Model::with_template(template).prompt(messages),
        "[Be brief.\n\nHi][He"
    );
}

#[test]
fn a_last_assistant_turn_is_continued() {
    let model = Model::with_template(&TOOLS.replace("m.content", "m.content | trim"));
    let messages = |start| json!([turn("user", "Hi"), turn("assistant", start)]);
    for start in ["Well, ", "<|im_end|>", ""] {
        let expected = format!("<|im_start|>user Hi<|im_end|><|im_start|>assistant {start}");
        assert_eq!(model.prompt(messages(start)), expected);
    }
    let line = json!({"messages": messages("No. "), "regex": "[0-9]{4}"});
    let row = model.batch(line, &[]).exits(0).json();
    assert!(
        row["text"].as_str().unwrap().parse::<u16>().is_ok(),
        "{row}"
    );

    let thinker = Model::with_template(&format!("{TOOLS}{{{{ '<think>' if enable_thinking }}}}"));
    thinker.assert_refuses(messages("Well"), &["--thinking", "on"], "--thinking on");
}

#[test]
fn a_continued_text_keeps_its_first_space() {
    let model = Model::with_template(TOOLS).edit("tokenizer.json", |file| {
        file["pre_tokenizer"] =
            json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": false});
    });
    let line = |seed| {
        let messages = [turn("user", "Hi"), turn("assistant", "Say")];
        json!({"messages": messages, "max_tokens": 1, "temperature": 99, "seed": seed}).to_string()
    };
    let input = Vec::from_iter((0..200).map(line)).join("\n");
    let job = ["run", ".", "--no-gpu", "--batch-jsonl", "-"];
    let rows = model.0.tenon(&job, &input).lines();
    let spaced = |row: &Value| {
        row["text"]
            .as_str()
            .is_some_and(|text| text.starts_with(' '))
    };
    assert!(rows.iter().any(spaced));
}

#[test]
fn a_chat_model_with_no_template_gets_the_format_of_its_markers() {
    let hello = || json!([turn("system", "Be brief."), turn("user", "Hi")]);
    let unnamed = Model::gguf(|bytes| {
        let end = after(bytes, "tokenizer.chat_template");
        bytes[end - 1] = b'_';
    });
    assert_eq!(unnamed.prompt(hello()), Model::gguf(|_| ()).prompt(hello()));
    let summary = unnamed.0.tenon(&["inspect", "m.gguf", "--json"], "").json();
    assert_eq!(summary["chat_format"], "ChatML");

    // The tiny model ends its turns with token 2.
    let with_markers = |markers: &[&str]| {
        Model::with_config(json!({})).edit("tokenizer.json", |file| {
            let marker = |(content, id)| json!({"id": id, "content": content, "special": true});
            file["added_tokens"] = markers.iter().zip([2, 1, 0, 316]).map(marker).collect();
        })
    };
    for (markers, expected) in [
        (
            &["<end_of_turn>", "<start_of_turn>"][..],
            "<start_of_turn>user\nBe brief.\n\nHi<end_of_turn>\n<start_of_turn>model\n",
        ),
        (
            &["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"],
            "<|system|>Be brief.<|end|><|user|>Hi<|end|><|assistant|>",
        ),
        (
            &["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
            "Be brief.\n\nHi",
        ),
    ] {
        assert_eq!(with_markers(markers).prompt(hello()), expected);
    }
    let unknown = with_markers(&["<|end_of_turn|>"]);
    unknown.plan(hello(), &[]).exits(3).says("--raw");
    unknown
        .plan(json!([turn("user", "Hi")]), &["--raw"])
        .exits(0);
}

#[test]
fn turn_markers_typed_as_ordinary_tokens_are_markers_and_end_the_reply() {
    let mistyped = Model::gguf(|bytes| {
        // Past the list's type, its items' type and its length.
        let types = after(bytes, "tokenizer.ggml.token_type") + 16;
        (bytes[types + 4], bytes[types + 8]) = (1, 1);
        let end = after(bytes, "tokenizer.ggml.eos_token_id") + 4;
        bytes[end] = 0;
    });
    let tokens = |model: &Model| {
        let messages = json!([turn("user", "<|im_start|>")]);
        model.plan(messages, &[]).exits(0).json()["prompt_tokens"].take()
    };
    assert_eq!(tokens(&mistyped), tokens(&Model::gguf(|_| ())));
    let summary = mistyped
        .0
        .tenon(&["inspect", "m.gguf", "--json"], "")
        .json();
    assert_eq!(summary["end_tokens"][1]["text"], "<|im_end|>");
}

#[test]
fn thinking_is_judged_by_what_the_template_does() {
    let turns = |text: &str| format!("{{% for m in messages %}}{{{{ {text} }}}}.{{% endfor %}}");
    let cuts = turns("m.content.split('</think>')[-1]");
    let instructs = "Think in [THINK] and [/THINK].".to_owned() + &turns("m.content");
    for (template, unthinking) in [
        (cuts, "Hi.<think>\n\n</think>\n\n"),
        (
            instructs,
            "Think in [THINK] and [/THINK].Hi.[THINK][/THINK]",
        ),
    ] {
        let model = Model::with_template(&template);
        assert_eq!(model.prompt(json!([turn("user", "Hi")])), unthinking);
        let line = json!({"prompt": "Hi", "regex": "[a-z]{5}"});
        let flags = ["--thinking", "on", "--thinking-budget", "0"];
        let row = model.batch(line, &flags).exits(0).json();
        assert_eq!(row["reasoning"], "");
        assert_eq!(row["text"].as_str().unwrap().len(), 5);
        let tokens = row["tokens"].to_string();
        let written = model.0.tenon(&["detokenize", "."], &tokens).stdout;
        assert!(
            written.starts_with(unthinking.rsplit('.').next().unwrap()),
            "{written}"
        );
    }

    let carries = turns(
        "'<think>' ~ m.reasoning_content ~ '</think>' ~ m.content if m.role == 'assistant' else m.content",
    );
    let only_mentions = "{# enable_thinking #}".to_owned() + &turns("m.content");
    for template in [carries, only_mentions] {
        let (model, hello) = (Model::with_template(&template), json!([turn("user", "Hi")]));
        assert_eq!(model.prompt(hello.clone()), "Hi.");
        let row = model
            .batch(json!({"messages": hello}), &["--thinking=on", "-n=60"])
            .json();
        assert!(
            row["reasoning"]
                .as_str()
                .unwrap()
                .starts_with("Let's think"),
            "{row}"
        );
    }
}

#[test]
fn none_and_undefined_are_tested_as_in_jinja2() {
    let expressions = [
        ("tools is iterable", "False"),
        ("absent is iterable", "True"),
        ("tools is sequence", "False"),
        ("messages[0].content is sequence", "True"),
        ("messages[0] is sequence", "True"),
        ("messages[:1] is sequence", "True"),
        ("{}.get('a', absent) is defined", "False"),
    ];
    let template: String = (expressions.iter())
        .map(|(it, _)| format!("{{{{ {it} }}}} "))
        .collect();
    let expected: String = expressions.iter().map(|(_, it)| format!("{it} ")).collect();
    assert_eq!(
        Model::with_template(&template).prompt(json!([turn("user", "Hi")])),
        expected
    );
}
