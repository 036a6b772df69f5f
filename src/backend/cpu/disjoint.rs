//! One output that the threads of a region fill in separate places.

use std::marker::PhantomData;

#[derive(Clone, Copy)]
pub struct Disjoint<'a, T> {
    first: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it stands for a `&mut [T]` that `part`'s callers split between threads.
unsafe impl<T: Send> Send for Disjoint<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(whole: &'a mut [T]) -> Self {
        Self {
            first: whole.as_mut_ptr(),
            length: whole.len(),
            borrow: PhantomData,
        }
    }

    /// The first of `length` values from `start`, which are checked to exist.
    #[inline]
    pub fn pointer(&self, start: usize, length: usize) -> *mut T {
        assert!(start + length <= self.length);
        self.first.wrapping_add(start)
    }

    /// # Safety
    /// No other use of these values may overlap the returned slice's.
    #[inline]
    pub unsafe fn part(&self, start: usize, length: usize) -> &'a mut [T] {
        // SAFETY: in bounds by `pointer`, and unshared by the caller's word.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(start, length), length) }
    }
}

/// The first `length` values of a scratch vector, which grows but never shrinks or clears.
pub fn grown<T: bytemuck::Zeroable + Clone>(scratch: &mut Vec<T>, length: usize) -> &mut [T] {
    if scratch.len() < length {
        scratch.resize(length, T::zeroed());
    }
    &mut scratch[..length]
}
