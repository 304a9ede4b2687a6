//! The instructions that make a store durable, chosen at run time.

/// How a dirty line is sent towards the medium.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) enum Flush {
    Clwb,
    Clflushopt,
    Clflush,
    /// Caches are durable (eADR), or nothing needs to be.
    Nothing,
}

/// Non-temporal stores move this many bytes, at addresses aligned to it.
pub(crate) const STREAM_UNIT: usize = 8;

pub(crate) use arch::{best_flush, claim, fence, flush_line, prefetch, stream};

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::{Flush, STREAM_UNIT};
    use std::arch::asm;
    use std::arch::x86_64 as x86;
    use std::sync::LazyLock;

    pub fn best_flush() -> Option<Flush> {
        // CPUID traps to the hypervisor in a virtual machine, so ask once.
        static BEST: LazyLock<Flush> = LazyLock::new(|| {
            #[allow(unused_unsafe)]
            // SAFETY: every x86-64 processor has CPUID, and leaf 7 is read only where it exists.
            let features =
                unsafe { if x86::__cpuid(0).eax >= 7 { x86::__cpuid_count(7, 0).ebx } else { 0 } };
            match (features >> 24 & 1, features >> 23 & 1) {
                (1, _) => Flush::Clwb,
                (_, 1) => Flush::Clflushopt,
                _ => Flush::Clflush,
            }
        });
        Some(*BEST)
    }

    /// # Safety
    /// `line` is mapped, and `how` came from [`best_flush`] or is `Nothing`.
    #[inline]
    pub unsafe fn flush_line(how: Flush, line: *const u8) {
        // SAFETY: the caller's promise; none of these changes the contents of memory.
        unsafe {
            match how {
                Flush::Clwb => asm!("clwb [{}]", in(reg) line, options(nostack, preserves_flags)),
                Flush::Clflushopt => {
                    asm!("clflushopt [{}]", in(reg) line, options(nostack, preserves_flags))
                }
                Flush::Clflush => x86::_mm_clflush(line),
                Flush::Nothing => {}
            }
        }
    }

    /// # Safety
    /// `to` is writable for `bytes.len()` bytes; both are multiples of [`STREAM_UNIT`].
    #[inline]
    pub unsafe fn stream(to: *mut u8, bytes: &[u8]) {
        const PAIR: usize = 2 * STREAM_UNIT;
        let (head, rest) = bytes.split_at((to as usize % PAIR).min(bytes.len()));
        let (pairs, tail) = rest.as_chunks::<PAIR>();
        for (start, end) in [(0, head), (bytes.len() - tail.len(), tail)] {
            if let Some(&unit) = end.first_chunk() {
                // SAFETY: the caller's promise.
                unsafe { x86::_mm_stream_si64(to.add(start).cast(), i64::from_ne_bytes(unit)) }
            }
        }
        let put = |index: usize, pair: &[u8; PAIR]| {
            // SAFETY: the caller's promise covers the store, and the load may be unaligned.
            unsafe {
                let data = x86::_mm_loadu_si128(pair.as_ptr().cast());
                x86::_mm_stream_si128(to.add(head.len() + index * PAIR).cast(), data);
            }
        };
        // The compiler does not unroll these stores itself.
        let (fours, rest) = pairs.as_chunks::<4>();
        for (index, four) in fours.iter().enumerate() {
            (0..4).for_each(|within| put(4 * index + within, &four[within]));
        }
        (4 * fours.len()..).zip(rest).for_each(|(index, pair)| put(index, pair));
    }

    #[inline]
    pub fn fence() {
        // SAFETY: SSE is part of x86-64.
        unsafe { x86::_mm_sfence() }
    }

    #[inline]
    pub fn prefetch(line: *const u8) {
        // SAFETY: a prefetch never faults, whatever the address.
        unsafe { x86::_mm_prefetch::<{ x86::_MM_HINT_T0 }>(line.cast()) }
    }

    /// Fetches a line to write it. Processors without the instruction skip it.
    #[inline]
    pub fn claim(line: *const u8) {
        // SAFETY: a prefetch never faults, whatever the address, and changes no memory.
        unsafe { asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags)) }
    }
}

/// Other processors persist through the sync path, so these serve volatile regions only.
#[cfg(not(target_arch = "x86_64"))]
mod arch {
    use super::Flush;

    pub fn best_flush() -> Option<Flush> {
        None
    }

    pub unsafe fn flush_line(_: Flush, _: *const u8) {}

    /// # Safety
    /// `to` is writable for `bytes.len()` bytes.
    pub unsafe fn stream(to: *mut u8, bytes: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    pub fn fence() {}

    pub fn prefetch(_: *const u8) {}

    pub fn claim(_: *const u8) {}
}
