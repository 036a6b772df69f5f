//! Bad jobs, and devices that fail.

use rand::prelude::*;

use super::equalities::{assert_plain, cases, jobs};
use super::fake::babble;
use super::*;

fn error_kinds(run: &Run) -> Vec<Option<ErrorKind>> {
    let errors = run.outcomes.iter().map(|outcome| outcome.error.as_ref());
    errors.map(|error| error.map(|it| it.kind)).collect()
}

#[test]
fn bad_jobs_fail_alone() {
    let fake = Fake::new().with(|capabilities| capabilities.cache_bytes = 6000);
    let fake = fake.running(|seen| match seen[0] as u8 {
        b'N' => vec![f32::NAN; LOGITS],
        b'L' => reciting(&"x".repeat(500))(seen),
        b'B' => reciting(" \n")(seen),
        _ => reciting("fine")(seen),
    });
    let long = format!("{}:\n", "long".repeat(50));
    let prompts = ["a:\n", "", "N:\n", "b:\n", &long, "L:\n", "B:\n", "c:\n"];
    let jobs = (0..)
        .zip(prompts)
        .map(|(id, it)| Job::new(id, tokens(it), 300));
    let foreign = Job::new(8, vec![97, 300], 5);
    let run = run_default(fake, jobs.chain([foreign]));
    use ErrorKind::*;
    let expected = [
        None,
        Some(InvalidInput),
        Some(InferenceFailed),
        None,
        Some(ContextExceeded),
        Some(ContextExceeded),
        Some(EmptyCompletion),
        None,
        Some(InvalidInput),
    ];
    assert_eq!(error_kinds(&run), expected);
    assert!([0, 3, 7].iter().all(|&id| run.outcomes[id].text == "fine"));
    assert_eq!(run.outcomes[5].text, "x".repeat(190));
}

#[test]
fn text_held_back_for_a_stop_string_or_a_character_is_streamed_in_the_end() {
    for (script, max_tokens, text) in [("a EN", 9, "a EN"), ("aé", 2, "a\u{fffd}")] {
        let job = Job {
            stop: vec!["END".into()],
            stream: true,
            ..Job::new(0, tokens("Go:\n"), max_tokens)
        };
        let run = run(Fake::new().running(reciting(script)), baseline(), [job]);
        assert_eq!(run.outcomes[0].text, text);
        assert_eq!(run.streamed(0).1, text);
    }
}

fn gpu() -> Fake {
    Fake::new().with(|capabilities| capabilities.is_gpu = true)
}

fn plan(gpu: Result<Fake>, demanded: bool) -> GpuPlan {
    GpuPlan {
        open_gpu: Box::new(move || Ok(Box::new(gpu.clone()?))),
        open_cpu: Box::new(|| Ok(Box::new(Fake::new()))),
        demanded,
        model_files: Vec::new(),
        receipts: None,
        revalidate: false,
    }
}

fn open(plan: GpuPlan) -> Result<Engine> {
    Engine::on_gpu(plan, TOKENIZER.clone(), EngineSettings::default())
}

/// Each with a word that its error must contain.
fn broken_gpus() -> Vec<(Result<Fake>, &'static str)> {
    let lost_at = |step| {
        let mut gpu = gpu();
        gpu.breaks_at = Some(step);
        (Ok(gpu), "lost")
    };
    let reversed = |seen: &[u32]| babble(seen).into_iter().rev().collect();
    // The probe is shorter than this.
    let nan_later = |seen: &[u32]| match seen.len() {
        ..60 => babble(seen),
        _ => vec![f32::NAN; LOGITS],
    };
    let fails = |reason| Err(ErrorKind::BackendUnavailable.because(reason));
    vec![
        (fails("no device"), "no device"),
        (fails("out of memory at upload"), "upload"),
        (Ok(gpu().running(reversed)), "cosine"),
        (Ok(gpu().running(|_| vec![f32::NAN; LOGITS])), "finite"),
        (Ok(gpu().running(nan_later)), "finite"),
        lost_at(0),
        lost_at(4),
        lost_at(9),
        lost_at(30),
    ]
}

#[test]
fn a_gpu_that_fails_hands_every_line_to_the_cpu() {
    let cases = cases(&mut StdRng::seed_from_u64(1), 20);
    for (gpu, reason) in broken_gpus() {
        let mut engine = open(plan(gpu, false)).unwrap();
        let run = drive(&mut engine, jobs(&cases)).unwrap();
        assert_plain(&cases, &run, reason);
        let notices = run.events.iter().filter_map(|event| match event {
            Event::FellBack { reason } => Some(reason.as_str()),
            _ => None,
        });
        let given = engine.fallback_reason().unwrap();
        assert!(given.contains(reason), "{given}");
        assert_eq!(Vec::from_iter(notices), [given]);
        let longest = run.outcomes.iter().max_by_key(|it| it.tokens.len());
        assert!(!engine.capabilities().is_gpu && !longest.unwrap().used_gpu);
    }
}

#[test]
fn a_demanded_gpu_that_fails_ends_the_run() {
    let cases = cases(&mut StdRng::seed_from_u64(1), 20);
    for (gpu, reason) in broken_gpus() {
        let run = open(plan(gpu, true)).and_then(|mut it| drive(&mut it, jobs(&cases)));
        let error = run.err().unwrap();
        assert_eq!(error.kind.exit_code(), 14);
        assert!(error.message.contains(reason), "{error}");
    }
}

#[test]
fn a_sound_gpu_does_the_work_and_is_named() {
    let mut engine = open(plan(Ok(gpu()), true)).unwrap();
    let run = drive(&mut engine, [Job::new(0, tokens("abc"), 5)]).unwrap();
    assert!(run.outcomes[0].used_gpu && engine.fallback_reason().is_none());
}

#[test]
fn a_pass_is_remembered_for_one_model_file_and_device() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("model.gguf");
    std::fs::write(&model, "weights").unwrap();
    let is_checked = |gpu: Fake, revalidate| {
        let log = gpu.log.clone();
        let plan = GpuPlan {
            model_files: vec![model.clone()],
            receipts: Some(folder.path().join("cache")),
            revalidate,
            ..plan(Ok(gpu), false)
        };
        open(plan).unwrap();
        !log.lock().unwrap().steps.is_empty()
    };
    assert!(is_checked(gpu(), false));
    assert!(!is_checked(gpu(), false));
    assert!(is_checked(gpu().with(|it| it.device += "2"), false));
    assert!(is_checked(gpu().running(|_| vec![0.0; LOGITS]), true));
    assert!(
        is_checked(gpu(), false),
        "a failed check takes the pass away"
    );
    assert!(!is_checked(gpu(), false));
    std::fs::write(&model, "other weights").unwrap();
    assert!(is_checked(gpu(), false));
}
