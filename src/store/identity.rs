//! Tells models apart by samples of their weights, wherever the files lie. Results files hold this
//! hash, so it must never change.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use sha2::{Digest, Sha256};

/// Reading all of a model would take seconds, and training changes nearly all of its bytes.
const SAMPLES_PER_FILE: u64 = 256;
const SAMPLE_BYTES: u64 = 256;

pub fn hash_weights(mut file: &File, hash: &mut Sha256) -> io::Result<()> {
    let size = file.metadata()?.len();
    let mut bytes = size.to_le_bytes().to_vec();
    for index in 0..SAMPLES_PER_FILE {
        file.seek(SeekFrom::Start(size / SAMPLES_PER_FILE * index))?;
        file.take(SAMPLE_BYTES).read_to_end(&mut bytes)?;
    }
    hash.update(bytes);
    Ok(())
}
