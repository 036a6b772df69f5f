use serde_json::json;

use super::*;
use crate::constraint::{Passage, TaskInput};

const PIECES: [&str; 20] = [
    "red",
    "green",
    "ab",
    "null",
    " ",
    " ",
    ", ",
    "\"",
    "\\",
    "\\n",
    "\n",
    "\t",
    "é",
    "e\u{301}",
    "東京",
    "駅",
    "👩‍🚀",
    "🎉",
    "10",
    "\"}",
];

fn task(text: &str) -> TaskInput {
    let passage = Some(Passage::new([("", text)].into_iter(), true).into());
    TaskInput {
        text: text.into(),
        passage,
    }
}

fn field(of: Value) -> Arc<Constraint> {
    compile(&schema(
        json!({"type": "object", "required": ["a"], "properties": {"a": of}}),
    ))
}

#[test]
fn whatever_the_model_draws_each_string_is_its_span() {
    let constraint = compile(&schema(
        json!({"type": "object", "required": ["a", "b", "c"], "properties": {
        "a": {"type": "string"},
        "b": {"type": ["string", "null"], "maxLength": 6},
        "c": {"type": "array", "items": {"type": "string"}, "maxItems": 3}}}),
    ));
    let mut spans = 0;
    for_seeds(300, |random| {
        let text =
            String::from_iter((0..random.random_range(1..14)).map(|_| pick(random, &PIECES)));
        let (_input, task) = (Input(text.clone()), task(&text));
        let output = decode(&mut *constraint.start(&task), 600, closing_model(random)).unwrap();
        let value = constraint.validate(&output).unwrap().unwrap();
        let found = constraint.spans(&output, &task.passage.unwrap()).unwrap();
        let strings = [&value["a"], &value["b"]]
            .into_iter()
            .chain(value["c"].as_array().unwrap());
        let filled = strings.filter(|it| it.as_str().is_some_and(|it| !it.is_empty()));
        assert_eq!(filled.count(), found.len(), "{output}");
        let characters = Vec::from_iter(text.chars());
        for span in found {
            let written = value.pointer(&span.pointer).unwrap().as_str().unwrap();
            let quoted = String::from_iter(&characters[span.characters.clone()]);
            assert_eq!(written.replace('\n', " "), quoted.replace('\n', " "));
            for border in [span.characters.start, span.characters.end] {
                let sides = characters.get(border.wrapping_sub(1)..border + 1);
                assert!(
                    !sides.is_some_and(|it| it.iter().all(char::is_ascii_alphanumeric)),
                    "{output}"
                );
            }
            spans += 1;
        }
    });
    assert!(spans > 100, "{spans}");
}

#[test]
fn a_value_is_kept_only_if_the_text_gives_it() {
    let text = "Ada paid 1,250 for two\nred hats on 25 December 2018.";
    let (string, number) = (
        json!({"type": ["string", "null"]}),
        json!({"type": ["number", "null"]}),
    );
    let date = json!({"type": ["string", "null"], "format": "date"});
    for (of, wish, quoted) in [
        (&string, "\"two red hats\"", Some("two\nred hats")),
        (&number, "1250", Some("1,250")),
        (&number, "2", Some("two")),
        (&number, "125", None),
        (&date, "\"2018-12-25\"", Some("25 December 2018")),
        (&date, "\"2019-12-25\"", None),
    ] {
        let (constraint, task) = (field(of.clone()), task(text));
        let wish = format!("{{\"a\": {wish}}}");
        let output = stubborn(&mut *constraint.start(&task), &wish).unwrap();
        let passage = task.passage.unwrap();
        let spans = constraint.spans(&output, &passage).unwrap();
        assert_eq!(
            output,
            if quoted.is_some() {
                &wish
            } else {
                "{\"a\": null}"
            }
        );
        assert_eq!(spans.first().map(|it| &text[it.characters.clone()]), quoted);
        assert_eq!(constraint.spans(&wish, &passage).is_ok(), quoted.is_some());
    }
}

#[test]
fn options_and_exempt_fields_need_not_be_in_the_text() {
    for of in [
        json!({"enum": ["green"]}),
        json!({"type": "string", "x-verbatim": false}),
    ] {
        let wish = r#"{"a": "green"}"#;
        assert_eq!(
            stubborn(&mut *field(of).start(&task("red")), wish).unwrap(),
            wish
        );
    }
}
