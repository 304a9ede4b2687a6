//! Samples the call stack of one thread, so that its time can be split with no hook in its code.
//!
//! A timer sends the thread `SIGPROF`, and the handler has the system's unwinder copy return
//! addresses into memory that was set aside. The timer follows the wall clock, and a signal that
//! had to wait weighs as many periods as it waited, so time asleep in a sync counts in full.

pub use system::sample_stacks;
pub(crate) use system::uninterrupted;

/// Where a thread was found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stack {
    /// The innermost frame first. Each address is just past an instruction, as a return address is.
    pub addresses: Vec<usize>,
    /// The periods of the timer that it stands for.
    pub weight: u64,
}

#[cfg(not(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64")))]
mod system {
    use super::Stack;
    use std::time::Duration;

    /// Does `work`. This system cannot sample it.
    pub fn sample_stacks<T>(_: Duration, work: impl FnOnce() -> T) -> (T, Option<Vec<Stack>>) {
        (work(), None)
    }

    pub fn uninterrupted<T>(call: impl FnOnce() -> T) -> T {
        call()
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
mod system {
    use super::Stack;
    use std::cell::Cell;
    use std::ffi::{c_int, c_void};
    use std::time::Duration;
    use std::{mem, ptr};

    const DEPTH: usize = 48;

    /// Past this many samples, a random subset of this size is kept.
    const KEPT: usize = 8192;

    #[derive(Clone, Copy)]
    struct Sample {
        addresses: [usize; DEPTH],
        depth: usize,
        weight: u64,
    }

    struct Recorder {
        timer: libc::timer_t,
        samples: Vec<Sample>,
        taken: u64,
    }

    thread_local! {
        static RECORDER: Cell<*mut Recorder> = const { Cell::new(ptr::null_mut()) };
    }

    // The unwinder that the standard library links for panics.
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            argument: *mut c_void,
        ) -> c_int;
        fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: *mut c_int) -> usize;
    }

    /// Does `work`, and notes this thread's stack once in each `period`, of at least 50 µs. There
    /// are no stacks if the system gives no timer. It takes over `SIGPROF` for good.
    pub fn sample_stacks<T>(period: Duration, work: impl FnOnce() -> T) -> (T, Option<Vec<Stack>>) {
        let Some(timer) = RECORDER.get().is_null().then(create_timer).flatten() else {
            return (work(), None);
        };
        let mut recorder = Recorder { timer, samples: Vec::with_capacity(KEPT), taken: 0 };
        // The unwinder sets itself up on first use, which must not be in a handler.
        walk();
        let outcome = {
            RECORDER.set(&raw mut recorder);
            let _running = Running::start(timer, period.max(Duration::from_micros(50)));
            work()
        };
        let stack = |sample: &Sample| Stack {
            addresses: sample.addresses[..sample.depth].to_vec(),
            weight: sample.weight,
        };
        (outcome, Some(recorder.samples.iter().map(stack).collect()))
    }

    /// Holds the signal back during a system call that would start afresh after each one.
    pub fn uninterrupted<T>(call: impl FnOnce() -> T) -> T {
        if RECORDER.get().is_null() {
            return call();
        }
        // SAFETY: the set is initialised before it is used, and only this thread's mask changes.
        let mask = |how| unsafe {
            let mut set = mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGPROF);
            libc::pthread_sigmask(how, &set, ptr::null_mut());
        };
        mask(libc::SIG_BLOCK);
        let outcome = call();
        mask(libc::SIG_UNBLOCK);
        outcome
    }

    fn create_timer() -> Option<libc::timer_t> {
        // SAFETY: zeros are valid for these C structs, and the handler has the plain signature.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = on_signal as extern "C" fn(c_int) as usize;
            action.sa_flags = libc::SA_RESTART;
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGPROF);
            event.sigev_notify_thread_id = libc::syscall(libc::SYS_gettid) as c_int;
            let mut timer = ptr::null_mut();
            (libc::sigaction(libc::SIGPROF, &action, ptr::null_mut()) == 0
                && libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0)
                .then_some(timer)
        }
    }

    /// Ends the sampling however the work ends.
    struct Running(libc::timer_t);

    impl Running {
        fn start(timer: libc::timer_t, period: Duration) -> Self {
            let (tv_sec, tv_nsec) = (period.as_secs() as i64, period.subsec_nanos().into());
            let period = libc::timespec { tv_sec, tv_nsec };
            let schedule = libc::itimerspec { it_interval: period, it_value: period };
            // SAFETY: the timer exists until this is dropped.
            unsafe { libc::timer_settime(timer, 0, &schedule, ptr::null_mut()) };
            Self(timer)
        }
    }

    impl Drop for Running {
        fn drop(&mut self) {
            RECORDER.set(ptr::null_mut());
            // SAFETY: the timer exists, and the handler no longer uses it.
            unsafe { libc::timer_delete(self.0) };
        }
    }

    extern "C" fn on_signal(_: c_int) {
        // SAFETY: while the pointer is set the recorder lives, and only this handler uses it, on
        // this thread and with the signal blocked.
        let Some(recorder) = (unsafe { RECORDER.get().as_mut() }) else { return };
        // The unwinder is not reentrant.
        if std::thread::panicking() {
            return;
        }
        // SAFETY: the timer exists, so the call succeeds and leaves `errno` alone.
        let missed = unsafe { libc::timer_getoverrun(recorder.timer) };
        let sample = Sample { weight: 1 + missed.max(0) as u64, ..walk() };
        recorder.taken += 1;
        if recorder.samples.len() < KEPT {
            // There is room, so this does not allocate.
            return recorder.samples.push(sample);
        }
        let scattered = u128::from(recorder.taken.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let slot = (scattered * u128::from(recorder.taken)) >> 64;
        if let Some(kept) = recorder.samples.get_mut(slot as usize) {
            *kept = sample;
        }
    }

    /// The frames from the one that a signal interrupted outwards.
    fn walk() -> Sample {
        extern "C" fn visit(frame: *mut c_void, sample: *mut c_void) -> c_int {
            let mut was_interrupted = 0;
            // SAFETY: the unwinder passes a live frame, and the sample that `walk` gave it.
            let (address, sample) = unsafe {
                (_Unwind_GetIPInfo(frame, &mut was_interrupted), &mut *sample.cast::<Sample>())
            };
            if was_interrupted != 0 || sample.depth > 0 {
                let Some(slot) = sample.addresses.get_mut(sample.depth) else { return 1 };
                *slot = address + usize::from(was_interrupted != 0);
                sample.depth += 1;
            }
            0
        }
        let mut sample = Sample { addresses: [0; DEPTH], depth: 0, weight: 0 };
        // SAFETY: `visit` takes its argument for a sample, and the unwinder only reads the stack.
        unsafe { _Unwind_Backtrace(visit, (&raw mut sample).cast()) };
        sample
    }
}
