//! What is refused before a download is whole.

use std::fs;

use super::{fixtures, packed};
use crate::runtime::PRECHECK;
use crate::source::{self, WeightFiles};

#[test]
fn no_model_that_runs_is_refused_by_its_settings_or_by_any_start_of_its_file() {
    let start = tempfile::NamedTempFile::new().unwrap();
    for name in fixtures::native()
        .chain(packed::FIXTURES.map(String::from))
        .chain(["laya".into()])
    {
        let mut files = source::local(fixtures::path(&name)).unwrap();
        let bytes = fs::read(&files.weights.paths()[0]).unwrap();
        for length in (0..bytes.len().min(16_000)).step_by(331) {
            fs::write(&start, &bytes[..length]).unwrap();
            assert!((PRECHECK.header)(start.path()).is_ok(), "{name}: {length}");
        }
        assert_eq!(
            (PRECHECK.header)(&files.weights.paths()[0]),
            Ok(true),
            "{name}"
        );
        files.weights = WeightFiles::Safetensors(Vec::new());
        assert_eq!((PRECHECK.settings)(&files), Ok(()), "{name}");
    }
}
