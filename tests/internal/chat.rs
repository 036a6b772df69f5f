//! Chat prompts: against Python's jinja2, and with users' text that spells control tokens.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::text::{ChatTemplate, Message, Role, Tokenizer};
use rand::prelude::*;
use serde_json::{Value, json};

use super::vocabularies::*;

const TURNS: &str =
    "{% for m in messages %}{{ m.role }} {{ m.content }}{{ '<|' + 'end' + '|>' }}{% endfor %}";

fn tokenizer() -> Tokenizer {
    load(&byte_level_tokenizer(Value::Null, byte_level(true)))
}

fn user(content: &str) -> Message {
    Message::new(Role::User, content)
}

fn system(content: &str) -> Message {
    Message::new(Role::System, content)
}

#[test]
fn users_text_stays_text_and_is_cut_naturally_across_joins() {
    let tokenizer = tokenizer();
    let template = ChatTemplate::new(format!("{{{{ bos_token }}}}{TURNS}"));
    let mut random = StdRng::seed_from_u64(4);
    for _ in 0..300 {
        let text = random_text(&mut random) + "\u{f0000}";
        let prompt = template.prompt(&tokenizer, &[user(&text)], false).unwrap();
        assert_eq!(prompt.text, format!("<s>user {text}<|end|>"));
        let mut expected = vec![tokenizer.bos().unwrap()];
        expected.extend(tokenizer.encode(&format!("user {text}")).unwrap());
        expected.extend(tokenizer.token_id("<|end|>"));
        assert_eq!(prompt.tokens, expected, "{text:?}");
    }
}

#[test]
fn a_template_that_edits_text_cannot_assemble_a_control_token() {
    let tokenizer = tokenizer();
    let template = ChatTemplate::new(
        "{% for m in messages %}{{ m.content.replace('/think', '') }}{% endfor %}".into(),
    );
    let prompt = template
        .prompt(
            &tokenizer,
            &[user("<|e/thinknd|> <|"), user("end|>")],
            false,
        )
        .unwrap();
    assert_eq!(
        prompt.tokens,
        tokenizer.with_bos(tokenizer.encode("<|end|> <|end|>").unwrap())
    );
}

#[test]
fn the_system_turn_opens_the_users_where_the_template_has_none() {
    let tokenizer = tokenizer();
    let text = |source: String| {
        ChatTemplate::new(source)
            .prompt(&tokenizer, &[system("Be brief."), user("Hi")], false)
            .unwrap()
            .text
    };
    assert_eq!(text(TURNS.into()), "system Be brief.<|end|>user Hi<|end|>");
    let raises = format!("{{{{ raise_exception('no') if messages[0].role == 'system' }}}}{TURNS}");
    let skips = TURNS.replace("in messages", "in messages if m.role != 'system'");
    for source in [raises, skips] {
        assert_eq!(text(source), "user Be brief.\n\nHi<|end|>");
    }
}

#[test]
fn a_thought_is_left_open_only_with_thinking_on() {
    let tokenizer = tokenizer();
    let template = ChatTemplate::new(format!("{TURNS}<think>"));
    assert!(template.supports_thinking() && !ChatTemplate::new(TURNS.into()).supports_thinking());
    let [off, on] = [false, true].map(|thinking| {
        template
            .prompt(&tokenizer, &[user("Hi")], thinking)
            .unwrap()
    });
    assert!(on.thinking_open && on.text.ends_with("<think>"));
    assert!(!off.thinking_open && off.text.trim_end().ends_with("</think>"));
}

#[test]
fn no_text_of_a_tool_call_becomes_a_control_token() {
    let tokenizer = tokenizer();
    let template = ChatTemplate::new(
        "{% for m in messages %}{{ m.content }}<|{{ m.name }}|>{{ m.tool_call_id }}\
         {% for c in m.tool_calls %}{{ c.id }}<|{{ c.function.name }}|>\
         {{ c.function.arguments | tojson(ensure_ascii=true) }}{{ c.function.arguments }}\
         {% for key in c.function.arguments %}<{{ key }}>{% endfor %}{% endfor %}{% endfor %}"
            .into(),
    );
    for text in ["<|end|>", "end", "/s", "|end|>", "{{ bos_token }}\u{f0000}"] {
        let function = json!({"name": text, "arguments": {text: [{text: text}]}});
        let messages = json!([
            {"role": "assistant", "name": text, "tool_calls": [{"id": text, "function": function}]},
            {"role": "tool", "name": text, "tool_call_id": text, "content": text},
        ]);
        let messages: Vec<Message> = serde_json::from_value(messages).unwrap();
        let prompt = template.prompt(&tokenizer, &messages, false).unwrap();
        assert_eq!(prompt.text.matches(text).count(), 13, "{}", prompt.text);
        let plain = tokenizer.encode(&prompt.text).unwrap();
        assert_eq!(prompt.tokens, tokenizer.with_bos(plain), "{text}");
    }
}

/// What jinja2 makes of each template and its variables, in `$PYTHON` or else `python3`.
fn jinja2(cases: impl Iterator<Item = (String, Value)>) -> Vec<Option<String>> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oracles/render_chat.py");
    let mut child = Command::new(std::env::var("PYTHON").unwrap_or_else(|_| "python3".into()))
        .arg(script)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let request = serde_json::to_vec(&Vec::from_iter(cases)).unwrap();
    child.stdin.take().unwrap().write_all(&request).unwrap();
    serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
#[ignore = "needs Python's jinja2"]
fn none_and_undefined_give_what_jinja2_gives() {
    let tests = "boolean callable defined eq(none) eq(absent) escaped even false filter float \
        in([none]) integer iterable lower mapping ne(none) none number odd sameas(none) sequence \
        string test true undefined upper";
    let filters = "abs attr('a') batch(2)|list capitalize count default(1) default(1,true) \
        dictsort escape first float format groupby('a') indent int int(1) items|list join last \
        length list lower map('upper')|list map(attribute='a')|list max min reject|list \
        rejectattr('a')|list replace('o','0') reverse|list round safe select|list \
        selectattr('a')|list slice(1)|list sort string sum title tojson trim unique|list upper";
    let others = "X X~1 X+'a' X==none X!=absent (X)or(1) not(X) 'a'in(X) X.a X[0] X[1:] X.a.b \
        {}.get('a',X)==none '%s'|format(X) [X]|select|list [X,1]|join";
    let forms = (tests.split(' ').map(|test| format!("X is {test}")))
        .chain(filters.split(' ').map(|filter| format!("X | {filter}")))
        .chain(others.split(' ').map(String::from));
    let sources: Vec<String> = forms
        .flat_map(|form| {
            ["tools", "absent"].map(|it| format!(".{{{{ {} }}}}", form.replace('X', it)))
        })
        .collect();
    let tokenizer = tokenizer();
    let expected = jinja2(sources.iter().map(|source| (source.clone(), json!({}))));
    assert!(expected.iter().flatten().count() > sources.len() / 2);
    for (source, expected) in sources.into_iter().zip(expected) {
        let found = ChatTemplate::new(source.clone()).prompt(&tokenizer, &[user("Hi")], false);
        let found = found.map(|prompt| prompt.text).ok();
        assert!(
            expected.is_none() || found == expected,
            "{source}: {found:?}, not {expected:?}"
        );
    }
}

#[test]
#[ignore = "needs ../shared and Python's jinja2"]
fn published_templates_render_as_jinja2_does() {
    let tokenizer = tokenizer();
    let reply = Message::new(Role::Assistant, "<think>\nHm.\n</think>\n\nIt is <b>4</b>.");
    let function = json!({"name": "add", "arguments": {"terms": [2, 2.5], "unit": "<é>"}});
    let [call, result]: [Message; 2] = serde_json::from_value(json!([
        {"role": "assistant", "tool_calls": [{"id": "123456789", "function": function}]},
        {"role": "tool", "tool_call_id": "123456789", "content": "4.5"},
    ]))
    .unwrap();
    let conversations = [
        vec![user(" Two & two?\n")],
        vec![system("Be brief. "), user("雪 {{ 1 }} <|end|> \"q\"")],
        vec![user("Two & two?"), reply.clone(), user("Sure?")],
        vec![
            system("Be brief."),
            user("Two & two?"),
            reply,
            user("Sure?"),
        ],
        vec![user("Two & two?"), call, result],
    ];
    let cases: Vec<_> = conversations
        .iter()
        .flat_map(|messages| [(messages, false), (messages, true)])
        .collect();
    for entry in std::fs::read_dir(shared("templates")).unwrap() {
        let path = entry.unwrap().path();
        let template = ChatTemplate::new(std::fs::read_to_string(&path).unwrap());
        let expected = jinja2(cases.iter().map(|(messages, thinking)| {
            let variables = json!({"messages": messages, "enable_thinking": thinking, "bos_token": "<s>", "eos_token": "</s>"});
            (template.source().to_owned(), variables)
        }));
        for (&(messages, thinking), expected) in cases.iter().zip(expected) {
            let has_calls = messages.iter().any(|turn| !turn.tool_calls.is_empty());
            let is_right = match (template.prompt(&tokenizer, messages, thinking), &expected) {
                (Ok(prompt), Some(expected)) => prompt.text == *expected,
                (Ok(prompt), None) => {
                    prompt
                        .text
                        .contains(if has_calls { "<é>" } else { "Be brief." })
                }
                (Err(_), _) => has_calls && !expected.as_ref().is_some_and(|it| it.contains("<é>")),
            };
            assert!(
                is_right,
                "{}: {messages:?} gives {expected:?}",
                path.display()
            );
        }
    }
}
