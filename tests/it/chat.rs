//! Chat prompts: against Python's jinja2, and with users' text that spells control tokens.

use std::io::Write;
use std::process::{Command, Stdio};

use rand::prelude::*;
use serde_json::{Value, json};
use tenon::text::{ChatTemplate, Message, Role, Tokenizer};

use crate::vocabularies::*;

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

/// What jinja2 makes of each case. `None` if `$PYTHON`, or else `python3`, lacks jinja2.
fn jinja2(source: &str, cases: Vec<Value>) -> Option<Vec<Option<String>>> {
    let python = || Command::new(std::env::var("PYTHON").unwrap_or_else(|_| "python3".into()));
    python()
        .args(["-c", "import jinja2"])
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oracles/render_chat.py");
    let mut child = python()
        .arg(script)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let request = json!({"source": source, "cases": cases}).to_string();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(request.as_bytes())
        .unwrap();
    Some(serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap())
}

#[test]
fn published_templates_render_as_jinja2_does() {
    let Some(folder) = shared("templates") else {
        return;
    };
    let tokenizer = tokenizer();
    let reply = Message::new(Role::Assistant, "<think>\nHm.\n</think>\n\nIt is <b>4</b>.");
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
    ];
    let cases: Vec<_> = conversations
        .iter()
        .flat_map(|messages| [(messages, false), (messages, true)])
        .collect();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let template = ChatTemplate::new(std::fs::read_to_string(&path).unwrap());
        let variables = cases.iter().map(|(messages, thinking)| {
            json!({"messages": messages, "enable_thinking": thinking, "bos_token": "<s>", "eos_token": "</s>"})
        });
        let Some(expected) = jinja2(template.source(), variables.collect()) else {
            return eprintln!("skipped: Python's jinja2 is absent");
        };
        for (&(messages, thinking), expected) in cases.iter().zip(expected) {
            let text = template
                .prompt(&tokenizer, messages, thinking)
                .unwrap()
                .text;
            match expected {
                Some(expected) => assert_eq!(text, expected, "{}", path.display()),
                None => assert!(
                    messages[0].role == Role::System && text.contains("Be brief."),
                    "{}",
                    path.display()
                ),
            }
        }
    }
}
