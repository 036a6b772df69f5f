//! The form that every quantized format is read into.

/// One row: `w[i] = scales[i / group] * codes[i] + offsets[i / group]`.
///
/// Formats without a minimum have centred codes and offsets of 0 (Q4_0 gives -8 to 7). The others
/// keep their unsigned codes, except that 8-bit ones have 128 moved into the offset.
#[derive(Clone, Debug, Default)]
pub struct Unpacked {
    /// 16, or a multiple of 32.
    pub group: usize,
    pub codes: Vec<i8>,
    pub scales: Vec<f32>,
    pub offsets: Vec<f32>,
}

impl Unpacked {
    pub fn restart(&mut self, group: usize) {
        self.group = group;
        self.codes.clear();
        self.scales.clear();
        self.offsets.clear();
    }

    /// Appends a group, asking `code` for each of its positions.
    #[inline]
    pub fn push(&mut self, scale: f32, offset: f32, code: impl Fn(usize) -> i8) {
        self.scales.push(scale);
        self.offsets.push(offset);
        self.codes.extend((0..self.group).map(code));
    }
}
