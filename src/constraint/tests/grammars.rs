use std::collections::BTreeSet;

use super::*;
use crate::error::RefusalKind;

fn grammar(source: &str) -> Spec {
    Spec::Grammar(source.to_owned())
}

#[test]
fn gbnf_has_no_greedy_lexer() {
    let source = "# start: one line | no date\nroot ::= (\"start: \" | \"stop: \") hour minute\n\
        hour ::= [0-9]{1,2}\nminute ::= [0-5] [0-9]\n";
    assert_language(
        grammar(source),
        &["start: 930", "stop: 1930"],
        &["start: 93", "stop: 9370"],
    );
    let nested = r#"root ::= "(" root ")" | [a-z]+ "a" | "<" [a-z>]* ">" "!""#;
    assert_language(
        grammar(nested),
        &["((ba))", "aa", "(<a>b>!)"],
        &["(a)", "(ba"],
    );
}

#[test]
fn gbnf_syntax() {
    let source = "root ::=\r\n  \"ab\"{2} ( # note\n [^\\x00-`c-\\U0010FFFF] |\n \"\\u00e9\" )? tail-1\r\n\
        tail-1 ::= | . [+-]";
    assert_language(
        grammar(source),
        &["abab", "ababb", "ababé\n-"],
        &["abb", "ababc"],
    );
}

#[test]
fn a_fault_in_a_grammar_has_its_place() {
    for (source, place) in [
        (
            "root ::= total\ntotal ::= total \"+\" [0-9]\n",
            "`total` (at line 2, column 1)",
        ),
        (
            "root ::= \"a\" b",
            "`b` is not defined (at line 1, column 14)",
        ),
        ("root ::= (\"a\"", "line 1, column 14"),
        ("main ::= \"a\"", "`root` is not defined"),
        ("root ::= <think>", "cannot name tokens"),
        ("start: \"a\" | sum\nsum: \"b\" sum", "`sum` (at line 2"),
        ("start: \"a\" (", "1("),
        ("start: text\ntext[stop=\"x\"]: /.*/", "stop="),
        (" \n", "empty"),
    ] {
        let message = refusal(grammar(source)).message;
        assert!(message.contains(place), "{message}");
    }
}

#[test]
fn a_grammar_of_only_the_empty_text_compiles() {
    assert_language(grammar("root ::= x* x*\nx ::= \"a\" x"), &[""], &["a"]);
}

#[test]
fn alternatives_may_spell_the_same_text() {
    let pattern = serde_json::json!({"type": "string", "pattern": "^(a(bc)|abc)$"});
    assert_schema(pattern, &["\"abc\""], &["\"ab\""]);
    for spec in [
        grammar("root ::= \"a\" \"bc\" | \"a\" tail\ntail ::= \"bc\""),
        grammar("root ::= [aà-é] | [à-é] \"\" | \"abc\""),
        Spec::Regex("^(a(bc)|abc)$".to_owned()),
        Spec::Regex("a(?P<stop>bc)|(ab)(c)".to_owned()),
    ] {
        assert_language(spec, &["abc"], &["ab", "abcbc"]);
    }
    let lark = refusal(grammar("start: A\nA: \"a\" \"bc\" | \"abc\""));
    assert!(lark.message.contains("spell the same text"));
}

#[test]
fn a_regex_has_anchors_only_at_its_ends() {
    let regex = |source: &str| Spec::Regex(source.to_owned());
    assert_language(regex("^^a$|^(b|c$)$"), &["a", "b", "c"], &["", "ab"]);
    for source in ["a^b", "a$b", "(^a)+", r"a\b"] {
        assert!(refusal(regex(source)).message.contains("assertion"));
    }
}

#[test]
fn lark_is_told_from_gbnf() {
    let source = "// root ::= no\nstart: \"::=\" NOTE \"!\"\nNOTE: /[a-z]{1,3}/";
    assert_language(grammar(source), &["::=ab!"], &["::=abcd!"]);
}

#[test]
fn a_schema_inside_lark_is_rewritten_like_any_other() {
    let source = r#"start: "call" (day | %json {"type": "integer", "not": {"multipleOf": 2}}) "!"
        day: %json {
            "type": "object", "required": ["on"],
            "properties": {"on": {"type": "string", "format": "date", "description": "%json #"}}
        } "?"
        %ignore /[ ]+/"#;
    assert_language(
        grammar(source),
        &[r#"call{"on": "2024-02-29"} ? !"#, "call13!"],
        &[
            r#"call{"on": "2023-02-29"}?!"#,
            r#"call{ "on": "2024-02-29"}?!"#,
            "call12!",
            "call!",
        ],
    );
    let constraint = compile(&grammar(source));
    for_seeds(10, |random| {
        let model = closing_model(random);
        let text = decode(&mut *start(&constraint), 200, model).unwrap();
        assert!(text.ends_with('!'), "{text}");
        assert!(constraint.validate(&text).is_ok(), "{text}");
    });
    let bare = grammar(r#"start: %json {"enum": [1, "a"]}"#);
    assert_language(bare, &["1", "\"a\""], &["", "2", "a"]);
}

#[test]
fn a_fault_in_or_after_an_embedded_schema_has_its_place() {
    let unique = r#"{"type": "array", "items": {"type": "null"}, "uniqueItems": true}"#;
    for (schema, cause) in [
        (unique, "checks while decoding"),
        (r#"{"type": "object"}"#, "checks while decoding"),
        (r#"{"enum": []}"#, "no finite value"),
        ("{type}", "not JSON"),
    ] {
        let message = refusal(grammar(&format!("start: a\na: %json {schema}"))).message;
        assert!(
            message.contains(cause) && message.ends_with("line 2, column 4"),
            "{message}"
        );
    }
    let later = refusal(grammar("start: %json {\n\"const\": 1\n} b\nb: \"a\" ("));
    assert!(later.message.contains("4("), "{}", later.message);
    assert_language(
        grammar("start: \"%json\" /%json/ # %json"),
        &["%json%json"],
        &[""],
    );
}

#[test]
fn grammars_past_a_limit_are_refused() {
    let nested = format!("root ::= {}\"a\"{}", "(".repeat(9999), ")".repeat(9999));
    let repeated = format!("root ::= \"a\"{}", "*".repeat(9999));
    for source in [
        &nested,
        &repeated,
        "root ::= \"a\"{99999999999}",
        &"a".repeat(5 << 20),
    ] {
        let refusal = refusal(grammar(source));
        assert_eq!(refusal.kind, RefusalKind::SchemaUnsupported);
        assert!(refusal.message.contains("past the limit"));
    }
}

const NAMES: [&str; 3] = ["root", "one", "two"];
const LONGEST: usize = 5;

type Texts = BTreeSet<String>;

enum Expression {
    Terminal(&'static str, &'static [&'static str]),
    Rule(usize),
    Sequence(Vec<Expression>),
    Either(Vec<Expression>),
    Repeat(Box<Expression>, &'static str, usize, usize),
}

fn concatenated(left: &Texts, right: &Texts) -> Texts {
    let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
    (pairs.filter(|(a, b)| a.len() + b.len() <= LONGEST))
        .map(|(a, b)| format!("{a}{b}"))
        .collect()
}

impl Expression {
    fn random(random: &mut SmallRng, depth: usize) -> Self {
        let kind = random.random_range(0..if depth == 0 { 3 } else { 9 });
        let mut parts = |count| {
            (0..count)
                .map(|_| Self::random(random, depth - 1))
                .collect()
        };
        match kind {
            0 => Self::Rule(random.random_range(0..NAMES.len())),
            1 | 2 => {
                let terminals: [(_, &[_]); 9] = [
                    ("\"a\"", &["a"]),
                    ("\"b\"", &["b"]),
                    ("\"ab\"", &["ab"]),
                    ("\"\"", &[""]),
                    ("[a-b]", &["a", "b"]),
                    ("[^a]", &["b"]),
                    ("\"é\"", &[]),
                    ("[à-é]", &[]),
                    ("[aà-é]", &["a"]),
                ];
                let (source, texts) = pick(random, &terminals);
                Self::Terminal(source, texts)
            }
            3 | 4 => Self::Sequence(parts(kind - 1)),
            5 | 6 => Self::Either(parts(2)),
            _ => {
                let repeats = [
                    ("*", 0, 9),
                    ("+", 1, 9),
                    ("?", 0, 1),
                    ("{2}", 2, 2),
                    ("{1,4}", 1, 4),
                    ("{0,3}", 0, 3),
                    ("{3,}", 3, 9),
                ];
                let (sign, min, max) = pick(random, &repeats);
                Self::Repeat(Box::new(Self::random(random, depth - 1)), sign, min, max)
            }
        }
    }

    fn source(&self) -> String {
        let all = |parts: &[Self]| Vec::from_iter(parts.iter().map(Self::source));
        match self {
            Self::Terminal(source, _) => (*source).to_owned(),
            Self::Rule(rule) => NAMES[*rule].to_owned(),
            Self::Sequence(parts) => all(parts).join(" "),
            Self::Either(parts) => format!("({})", all(parts).join(" | ")),
            Self::Repeat(part, sign, ..) => format!("({}){sign}", part.source()),
        }
    }

    /// Its short texts of `a` and `b`, given those of the rules.
    fn texts(&self, rules: &[Texts]) -> Texts {
        let empty = Texts::from([String::new()]);
        match self {
            Self::Terminal(_, texts) => texts.iter().map(|&text| text.to_owned()).collect(),
            Self::Rule(rule) => rules[*rule].clone(),
            Self::Sequence(parts) => {
                (parts.iter()).fold(empty, |a, b| concatenated(&a, &b.texts(rules)))
            }
            Self::Either(parts) => parts.iter().flat_map(|part| part.texts(rules)).collect(),
            Self::Repeat(part, _, min, max) => {
                let once = part.texts(rules);
                let powers =
                    std::iter::successors(Some(empty), |so_far| Some(concatenated(so_far, &once)));
                powers.take(max + 1).skip(*min).flatten().collect()
            }
        }
    }
}

#[test]
fn fuzz_gbnf() {
    let letters = Box::new(Expression::Terminal("", &["a", "b"]));
    let every_text = Expression::Repeat(letters, "", 0, LONGEST).texts(&[]);
    let compiler = compiler();
    for_seeds(150, |random| {
        let bodies = NAMES.map(|_| Expression::random(random, 3));
        let lines = (NAMES.iter().zip(&bodies))
            .map(|(name, body)| format!("{name} ::= {}\n", body.source()));
        let source: String = lines.collect();
        let mut texts = vec![Texts::new(); NAMES.len()];
        while let more = Vec::from_iter(bodies.iter().map(|body| body.texts(&texts)))
            && more != texts
        {
            texts = more;
        }
        let checker = Checker::new(&grammar(&source));
        assert_no_panic(&checker, &source);
        for text in &every_text {
            let allowed = checker.as_ref().is_ok_and(|checker| allows(checker, text));
            assert_eq!(allowed, texts[0].contains(text), "{text:?} under {source}");
        }
        let pieces = [
            "\"", "[", "]", "(", ")", "{", "}", "\\", "\\x", "^", "-", "|", "*", "#", "\n", "é",
            "9", ".",
        ];
        let damaged = mutated(random, &source, &pieces);
        let _input = Input(damaged.clone());
        let constraint = compiler.compile(&grammar(&damaged));
        assert_no_panic(&constraint, &damaged);
        if let Ok(constraint) = constraint {
            let model = closing_model(random);
            if let Ok(text) = decode(&mut *start(&constraint), 6, model) {
                let fault = constraint.validate(&text).err();
                assert_eq!(fault, None, "{text:?} under {damaged}");
            }
        }
    });
}
