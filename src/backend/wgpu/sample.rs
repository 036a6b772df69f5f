//! Answers from the last step's logits. The device shortlists a draw's top-k tokens, which is one
//! for a greedy draw; only for other requests does a whole row come to the host.

use std::cmp::Reverse;
use std::ops::Range;

use rayon::prelude::*;

use super::kernel::{Kernel, Launch};
use super::workspace::{Area, Workspace};
use crate::backend::cpu::sampler::{self, Candidate};
use crate::backend::gpu::NONE;
use crate::backend::gpu::draws::{Draws, top_k};
use crate::backend::{Draw, ReadRequest, ReadResult};
use crate::error::Result;

/// The candidates that one workgroup searches.
const SLICE_CANDIDATES: usize = 8192;
/// A shortlist is found one place at a time, so past this the whole row is cheaper.
const MOST_PLACES: usize = 64;

/// A request's draw and the length of its shortlist, if it has one.
fn shortlisted(request: &ReadRequest, vocabulary: usize) -> Option<(&Draw, usize)> {
    let ReadRequest::Token(draw) = request else {
        return None;
    };
    let places = top_k(draw, vocabulary);
    (1..=MOST_PLACES)
        .contains(&places)
        .then_some((draw, places))
}

pub fn sample(
    workspace: &mut Workspace,
    requests: &[ReadRequest],
    vocabulary: usize,
) -> Result<Vec<ReadResult>> {
    let device = workspace.device.clone();
    if requests.is_empty() {
        return device.wait().map(|()| Vec::new());
    }
    let listed: Vec<_> = requests
        .iter()
        .filter_map(|request| shortlisted(request, vocabulary))
        .collect();
    let depth = listed
        .iter()
        .fold(0, |depth, &(_, places)| places.max(depth));
    let draws = Draws::new(requests, vocabulary);
    let slices = vocabulary.div_ceil(SLICE_CANDIDATES);
    let draw_words = 2 * slices * depth;
    let list_words = draw_words * draws.entries.len();
    let words = list_words + vocabulary * (requests.len() - listed.len());
    let logits = workspace.area(Area::Logits, requests.len() * vocabulary)?;
    let download = workspace.area(Area::Download, words)?;
    let bytes = |words: usize| 4 * words as u64;

    let mut encoder = device.encoder();
    if depth > 0 {
        let entries: &[u32] = bytemuck::cast_slice(&draws.entries);
        let tables = workspace.send(
            Area::Draws,
            &[&[entries], &draws.lists[..]].concat().concat(),
        )?;
        let shortlists = workspace.area(Area::Shortlists, list_words)?;
        let shortlist = Launch::new(
            Kernel::Shortlist,
            [draws.entries.len(), slices, 1],
            &[&tables],
            &[&logits, &shortlists],
        )
        .count("lists", entries.len())
        .count("vocabulary", vocabulary)
        .count("slices", slices)
        .count("depth", depth);
        let penalizes = listed.iter().any(|(draw, _)| !draw.penalized.is_empty());
        let penalize =
            penalizes.then(|| shortlist.again(Kernel::Penalize, [draws.entries.len(), 1, 1]));
        workspace.record(&mut encoder, penalize.into_iter().chain([shortlist]), None);
        encoder.copy_buffer_to_buffer(&shortlists, 0, &download, 0, bytes(list_words));
    }
    // Where each request's shortlists or logits land.
    let (mut next_list, mut next_row) = (0, list_words);
    let mut ranges = Vec::new();
    for (row, request) in requests.iter().enumerate() {
        if shortlisted(request, vocabulary).is_some() {
            ranges.push(next_list..next_list + draw_words);
        } else {
            encoder.copy_buffer_to_buffer(
                &logits,
                bytes(row * vocabulary),
                &download,
                bytes(next_row),
                bytes(vocabulary),
            );
            ranges.push(next_row..next_row + vocabulary);
            next_row += vocabulary;
        }
        next_list += draw_words * usize::from(matches!(request, ReadRequest::Token(_)));
    }
    device.submit(encoder)?;

    let found: Vec<u32> = device.read(&download, words)?;
    let answer =
        |(request, range): (&ReadRequest, Range<usize>)| match shortlisted(request, vocabulary) {
            Some((draw, places)) => {
                let lists = found[range].as_chunks().0.chunks(depth);
                let finalists = lists.flat_map(|list| &list[..places]).copied().collect();
                sampler::sample_survivors(draw, best_of(finalists, places)?).map(ReadResult::Token)
            }
            None => sampler::answer(request, bytemuck::cast_slice(&found[range])),
        };
    match words == list_words {
        true => requests.iter().zip(ranges).map(answer).collect(),
        false => requests.par_iter().zip(ranges).map(answer).collect(),
    }
}

/// The best of what shortlist.wgsl found in all slices.
fn best_of(mut finalists: Vec<[u32; 2]>, places: usize) -> Result<Vec<Candidate>> {
    const SIGN: u32 = 1 << 31;
    finalists.sort_by_key(|&[rank, id]| (Reverse(rank), id));
    let candidate = |&[rank, id]: &[u32; 2]| {
        let logit = f32::from_bits(if rank >= SIGN { rank ^ SIGN } else { !rank });
        (rank != NONE)
            .then_some(Candidate { id, logit })
            .ok_or_else(sampler::not_finite)
    };
    finalists[..places]
        .iter()
        .filter(|[rank, _]| *rank != 0)
        .map(candidate)
        .collect()
}
