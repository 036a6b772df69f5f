//! The schemas in `../shared/schemas`: coverage, and generation with no model.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::*;

#[derive(serde::Deserialize)]
struct Case {
    task_id: String,
    json_schema: Value,
    valid: Vec<String>,
    invalid: Vec<String>,
}

fn cases(name: &str) -> Vec<Case> {
    let path = format!("../shared/schemas/{name}.jsonl.gz");
    let path = Path::new(&path);
    assert!(path.exists(), "{} is absent", path.display());
    let lines = Command::new("gzip").arg("-dc").arg(path).output().unwrap();
    let cases = serde_json::Deserializer::from_slice(&lines.stdout).into_iter();
    cases.map(Result::unwrap).collect()
}

#[test]
#[ignore = "needs ../shared, and is slow without optimization"]
fn most_schemas_pass_and_nothing_invalid_is_accepted() {
    for (name, percent) in [("real", 95), ("spec", 75)] {
        let cases = cases(name);
        let passes = |case: &&Case| {
            Checker::new(&schema(case.json_schema.clone())).is_ok_and(|checker| {
                let wrong = case.invalid.iter().find(|text| allows(&checker, text));
                assert_eq!(wrong, None, "{}", case.task_id);
                case.valid.iter().all(|text| allows(&checker, text))
            })
        };
        let passed = cases.iter().filter(passes).count();
        eprintln!("{name}: {passed} of {} pass", cases.len());
        assert!(passed * 100 >= cases.len() * percent);
    }
}

fn llguidance_alone_compiles(schema: &Value) -> bool {
    use llguidance::api::{GrammarInit, TopLevelGrammar};
    let grammar = GrammarInit::Serialized(TopLevelGrammar::from_json_schema(schema.clone()));
    grammar.to_internal(None, Default::default()).is_ok()
}

/// With `TENON_GENERATED` set, the results are written to that file for another validator.
#[test]
#[ignore = "needs ../shared, and is slow without optimization"]
fn schemas_that_compile_can_be_generated_for() {
    let mut file = std::env::var_os("TENON_GENERATED").map(|p| std::fs::File::create(p).unwrap());
    for name in ["real", "spec"] {
        let cases = cases(name);
        let compiler = compiler();
        let (mut all, mut hard) = (Vec::new(), Vec::new());
        for (seed, case) in cases.iter().enumerate() {
            let Ok(constraint) = compiler.compile(&schema(case.json_schema.clone())) else {
                continue;
            };
            let mut random = SmallRng::seed_from_u64(seed as u64);
            let model = closing_model(&mut random);
            let text = answer(&constraint, 2000, model);
            match (&text, &mut file) {
                (Ok(text), Some(file)) => {
                    let line = json!({"json_schema": case.json_schema, "text": text});
                    writeln!(file, "{line}").unwrap();
                }
                (Err(text), _) => eprintln!("unfinished: {} {text:.200}", case.task_id),
                _ => {}
            }
            if let Ok(text) = &text {
                let fault = constraint.validate(text).err();
                assert_eq!(fault, None, "{} {text}", case.task_id);
            }
            all.push(text.is_ok());
            hard.extend((!llguidance_alone_compiles(&case.json_schema)).then_some(text.is_ok()));
        }
        for (group, results) in [("that compile", all), ("that llguidance refuses", hard)] {
            let finished = results.iter().filter(|&&finished| finished).count();
            eprintln!(
                "{name}: {finished} of {} {group} finish valid",
                results.len()
            );
            assert!(finished * 100 >= results.len() * 90);
        }
    }
}
