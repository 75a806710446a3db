//! gpurun's own child processes, which it starts as `gpurun --internal=ROLE`.

use std::ffi::OsString;

use super::{manuals, output};
use crate::fault::Fault;
use crate::gpu::nvidia::{DriverError, mps, self_test};
use crate::leader::reservations;
use crate::sys::{Env, label, relay};
use crate::units::parse_time;
use crate::{farm, gpu, sample};

/// Does the work of one of gpurun's own child processes, if `role` is one.
#[cold]
pub fn play(env: &Env, role: &str, words: &[OsString]) -> Option<Result<u8, Fault>> {
    let done = |outcome: std::io::Result<()>| Some(outcome.map(|()| 0).map_err(Fault::failed));
    let print = |text: Result<String, DriverError>| {
        Some(text.map_err(Fault::failed).and_then(|text| output::out(&text)).map(|()| 0))
    };
    let answer = match role {
        mps::KEEPER => return done(mps::keep(env)),
        sample::SAMPLER => return done(sample::record()),
        sample::watch::OBSERVER => return done(sample::watch::observe(env, words)),
        reservations::RESERVATIONS => return done(reservations::serve()),
        label::LABELLER => return done(label::copy_standard_input(words.first()?.to_str()?)),
        relay::WITNESS => return done(relay::witness()),
        "manuals" => return done(manuals::write(words.first()?.as_ref())),
        "small-kernels" => {
            let time = parse_time(words.get(1)?.to_str()?).ok()?;
            return print(self_test::small_kernels(env, words[0].as_ref(), time));
        }
        "allocate" => {
            return print(self_test::allocate(env, words.first()?.to_str()?.parse().ok()?));
        }
        crate::launch::gpu_count::ROLE => return Some(super::launch::count_gpus_here(env, words)),
        farm::keeper::ROLE => return done(farm::keeper::keep(env)),
        farm::nodes::ROLE => return Some(super::farm::describe_node(env, words)),
        "nvml-footprint" => return print(self_test::nvml_footprint()),
        question => gpu::answer(env, question)?,
    };
    Some(output::out(&answer).map(|()| 0))
}
