//! A placement as variables: those that any program gets, and the record that a nested gpurun or
//! the library reads back.

use std::fmt::Display;

use crate::container::PLACED_OUTSIDE;
use crate::gpu::VENDOR_VARIABLE;
use crate::gpu::nvidia::mps;
use crate::node::Ordinal;
use crate::options::Settings;
use crate::protocol::{OuterPlacement, PLACED_VARIABLE, PlacedGpu, RankPlacement, lone_token};
use crate::site::Identity;
use crate::sys::Env;
use crate::sys::command::Variable;
use crate::sys::process::Process;
use crate::units::with_commas;

/// Holds the rank's first device.
pub const DEVICE_VARIABLE: &str = "GPURUN_DEVICE";

/// Whether an outer gpurun has started this very process, and not one of its ancestors.
pub fn is_placed_program(env: &Env) -> bool {
    let parent = Process::current().and_then(|me| Process::read(me.parent));
    env.text(PLACED_VARIABLE).is_some_and(|record| {
        parent.and_then(|parent| parent.was_given(PLACED_VARIABLE, record)) != Some(true)
    })
}

/// The placement that an outer gpurun made for this very rank, unless its mask has been changed
/// since. For a process without a launcher, that is one made for it, for an ancestor or for its container.
pub fn inherited(env: &Env, identity: &Identity) -> Option<RankPlacement> {
    let OuterPlacement { owner, placement } = OuterPlacement::read(env)?;
    let is_ours = match identity.launcher {
        Some(_) => owner == identity.token(),
        None if env.has(PLACED_OUTSIDE) => true,
        None => Process::current()?.lineage().any(|process| owner == lone_token(process.id)),
    };
    is_ours.then_some(placement)
}

/// The variables that any program gets. What is unknown is removed, so that no value of an outer
/// launch stays.
pub fn for_any_program(
    env: &Env,
    identity: &Identity,
    placement: &RankPlacement,
    settings: &Settings,
) -> Vec<Variable> {
    let mut variables = placement.exposure.variables();
    let own = own_values(identity, placement).into_iter().chain([record(identity, placement)]);
    variables.extend(own.map(|(name, value)| (name.into(), value.map(Into::into))));
    if let Some(vendor) = settings.driver.vendor {
        variables.push((VENDOR_VARIABLE.into(), Some(vendor.option_value().into())));
    }
    if placement.avoids_mps && placement.mps.is_none() {
        variables.push(mps::bypass());
    }
    let network = placement.network.iter();
    variables.extend(network.map(|(name, value)| (name.clone(), Some(value.into()))));
    if let Some(shim) = &placement.shim {
        let paths = shim.variables(env).into_iter();
        variables.extend(paths.map(|(name, value)| (name.into(), Some(value))));
    }
    if let Some(client) = &placement.mps {
        // A saved node may have no UUIDs.
        let name = |(gpu, ordinal): (&PlacedGpu, &Ordinal)| {
            gpu.uuid.as_ref().map_or(ordinal.to_string(), ToString::to_string)
        };
        let gpus: Vec<String> =
            placement.gpus.iter().zip(&placement.exposure.devices).map(name).collect();
        variables.extend(client.variables(env, settings, &gpus, placement.sharers));
    }
    variables
}

fn record(identity: &Identity, placement: &RankPlacement) -> (&'static str, Option<String>) {
    let placement = if placement.shim.is_none() && placement.network.is_empty() {
        placement
    } else {
        &RankPlacement { shim: None, network: Vec::new(), ..placement.clone() }
    };
    (PLACED_VARIABLE, serde_json::to_string(&(identity.token(), placement)).ok())
}

/// gpurun's own variables, each with its value if that is known.
pub fn own_values(
    identity: &Identity,
    placement: &RankPlacement,
) -> [(&'static str, Option<String>); 10] {
    [
        ("GPURUN_RANK", list([identity.rank])),
        ("GPURUN_LOCAL_RANK", list([identity.local_rank])),
        ("GPURUN_LOCAL_SIZE", list([identity.local_size])),
        (DEVICE_VARIABLE, list([placement.device()])),
        ("GPURUN_GPU", list(placement.gpus.iter().map(|gpu| gpu.index))),
        ("GPURUN_GPU_UUID", list(placement.gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()))),
        ("GPURUN_CPUS", list([&placement.cpus])),
        ("GPURUN_NUMA", list(placement.numa)),
        ("GPURUN_NIC", list(placement.nic.iter().map(|nic| &nic.name))),
        ("GPURUN_NICS", list(&placement.nics)),
    ]
}

/// Items with commas between them; `None` if that is empty.
fn list<T: Display>(items: impl IntoIterator<Item = T>) -> Option<String> {
    let text = with_commas(items);
    if text.is_empty() { None } else { Some(text) }
}
