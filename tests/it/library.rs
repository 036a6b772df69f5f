//! `tenon::runtime`, as another program uses it.

use tenon::runtime::*;

use crate::command::{MODEL, SCHEMA, fixture, run};

fn request(settings: RequestSettings, constraint: Option<Spec>) -> Request {
    let messages = vec![Message::new(Role::User, "Hi")];
    Request {
        messages,
        constraint,
        settings,
    }
}

fn open(model: &str) -> Runtime {
    let options = Options {
        preference: DevicePreference::NoGpu,
        ..Options::default()
    };
    Runtime::open(model, options).unwrap()
}

/// In the order of their requests.
fn reports(runtime: &mut Runtime) -> Vec<Report> {
    let mut reports = Vec::new();
    while !runtime.is_idle() {
        for event in runtime.step().unwrap() {
            if let Event::Finished(report) = event {
                reports.push(*report);
            }
        }
    }
    reports.sort_by_key(|report| report.request);
    reports
}

#[test]
fn requests_have_their_own_settings_and_the_command_lines_results() {
    let mut runtime = open(MODEL);
    let schema = Some(Spec::parse_schema(SCHEMA, None).unwrap());
    for logprobs in [0, 2] {
        let settings = RequestSettings {
            logprobs,
            ..Default::default()
        };
        runtime.submit(request(settings, schema.clone())).unwrap();
    }
    let verbatim = RequestSettings {
        verbatim: true,
        ..Default::default()
    };
    let refused = runtime.submit(request(verbatim, None)).unwrap_err();
    assert!(refused.message.contains("JSON Schema"));

    let reports = reports(&mut runtime);
    let alone = run(&["Hi", "--json-schema", SCHEMA, "--json", "--logprobs=2"]).json();
    assert_eq!(reports[0].value.as_ref(), Some(&alone["value"]));
    assert_eq!(reports[0].logprobs, None);
    assert_eq!(reports[1].logprobs.as_ref(), Some(&alone["logprobs"]));
}

#[test]
fn a_cancelled_request_ends_once_and_leaves_the_others_alone() {
    let choice = Spec::Choice(vec!["yes".into(), "no".into()]);
    let letters = Spec::Regex("[a-z]{200}".into());
    for (model, spec, steps) in [
        (MODEL, &letters, 0),
        (MODEL, &letters, 3),
        (MODEL, &choice, 0),
        (&fixture("qwen35"), &letters, 3),
        (&fixture("laya"), &choice, 0),
    ] {
        let mut runtime = open(model);
        let submit = |runtime: &mut Runtime| {
            runtime
                .submit(request(Default::default(), Some(spec.clone())))
                .unwrap()
        };
        let [first, _] = [(); 2].map(|()| submit(&mut runtime));
        (0..steps).for_each(|_| drop(runtime.step().unwrap()));
        runtime.cancel(first);
        runtime.cancel(first);
        let [cancelled, other] = &reports(&mut runtime)[..] else {
            panic!("each request has one report");
        };
        assert_eq!(cancelled.error.as_ref().unwrap().kind, ErrorKind::Cancelled);
        submit(&mut runtime);
        assert_eq!(
            (&other.error, &other.text),
            (&None, &reports(&mut runtime)[0].text)
        );
    }
}
