//! What the leader asks of followers that a device cgroup shows other GPUs than its own.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::request::RankRequest;
use crate::discover::{NodeView, Scans};
use crate::fault::Fault;
use crate::gpu::nvidia::{Purpose, read_gpus};
use crate::sys::sidecar::{Sidecar, SidecarAddress, SidecarSpec};
use crate::sys::socket::{Channel, IO_TIMEOUT};
use crate::sys::{CpuSet, Env};

#[derive(Serialize, Deserialize)]
enum ViewRequest {
    ReadGpus {
        need_order: bool,
        #[serde(default)]
        purpose: Purpose,
    },
    Start(SidecarSpec),
}

/// The ranks that act for each device view: the leader for its own, and one follower for each other.
#[derive(Default)]
pub struct ViewProxies {
    /// Each follower's view and channel.
    pub channels: Vec<(String, Channel)>,
    /// The sidecars that the leader has started for its own view.
    pub sidecars: Vec<Sidecar>,
    /// All the node's sidecars, each with its view.
    pub addresses: Vec<(String, SidecarAddress)>,
    /// For a late rank, those of them that the others had started.
    earlier: Vec<(String, SidecarAddress)>,
}

/// How long reading the GPUs may take: a repair can ask the driver several times, and unpack a package.
pub fn scan_limit(request: &RankRequest) -> Duration {
    request.settings.driver_timeout() * 8 + IO_TIMEOUT * 3
}

fn lost(error: std::io::Error) -> Fault {
    Fault::failed(format!(
        "a rank with GPUs of its own ended or hung before the job could start ({error})"
    ))
}

/// The ranks of each device view.
pub fn by_view<'a>(
    requests: impl IntoIterator<Item = &'a RankRequest>,
) -> Vec<Vec<&'a RankRequest>> {
    let mut sorted = Vec::from_iter(requests);
    sorted.sort_by_key(|request| &request.view);
    sorted.chunk_by(|a, b| a.view == b.view).map(<[_]>::to_vec).collect()
}

/// A sidecar can watch only ranks whose pids mean the same to it. The error has the fix.
pub fn check_one_namespace(
    own: &RankRequest,
    requests: &[RankRequest],
) -> Result<(), &'static str> {
    match requests.iter().all(|request| request.namespace == own.namespace) {
        true => Ok(()),
        false => Err(
            "the ranks are in separate PID namespaces, where their end cannot be seen; put gpurun before the container command",
        ),
    }
}

impl ViewProxies {
    /// With the sidecars that the node has already.
    pub fn new(earlier: Vec<(String, SidecarAddress)>) -> ViewProxies {
        ViewProxies { addresses: earlier.clone(), earlier, ..ViewProxies::default() }
    }

    /// Reads every view, all at the same time.
    pub fn read_gpus(
        &mut self,
        env: &Env,
        own: &RankRequest,
        requests: &[RankRequest],
        purpose: Purpose,
    ) -> Result<Scans, Fault> {
        let need_order = |view: &str| {
            requests.iter().any(|request| request.view == view && request.mask().needs_cuda_order())
        };
        for (view, channel) in &mut self.channels {
            channel
                .send(&ViewRequest::ReadGpus { need_order: need_order(view), purpose }, IO_TIMEOUT)
                .map_err(lost)?;
        }
        let own_scan = read_gpus(env, &own.settings, need_order(&own.view), purpose);
        let mut others = Vec::new();
        for (view, channel) in &mut self.channels {
            others.push((view.clone(), channel.receive(scan_limit(own)).map_err(lost)?));
        }
        Ok(Scans { own: own_scan, others })
    }

    /// Has a sidecar joined or started for `members`, which share a view. Returns where it works, or why it does not.
    pub fn start(
        &mut self,
        role: &str,
        task: &impl Serialize,
        node_view: &NodeView,
        members: &[&RankRequest],
        limit: Duration,
    ) -> Result<OsString, String> {
        let variables = node_view
            .seen_by(&members[0].view)
            .shim()
            .map(|shim| shim.variables(&Env::capture()))
            .unwrap_or_default();
        let spec = SidecarSpec {
            role: role.into(),
            task: serde_json::to_value(task).map_err(|error| error.to_string())?,
            ranks: members.iter().filter(|m| !m.is_absent).map(|member| member.process).collect(),
            cpus: CpuSet::union(members.iter().map(|member| &member.cpus)),
            variables: variables.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            limit,
        };
        let view = &members[0].view;
        let mut earlier =
            self.earlier.iter().filter(|(own, c)| own == view && c.role == role).peekable();
        let is_replacement = earlier.peek().is_some();
        // A container may have a /dev/shm of its own.
        let joins =
            |address: &SidecarAddress| Path::new(&address.place).exists() && address.join(&spec);
        if let Some((_, address)) = earlier.find(|(_, address)| joins(address)) {
            return Ok(address.place.clone());
        }
        let address: SidecarAddress = match self.channels.iter_mut().find(|(own, _)| own == view) {
            None => start(spec, is_replacement, &mut self.sidecars)?,
            Some((_, channel)) => {
                let sent = channel.send(&ViewRequest::Start(spec), IO_TIMEOUT);
                let answer = sent
                    .and_then(|()| channel.receive::<Result<_, String>>(limit + IO_TIMEOUT * 2));
                answer.map_err(|error| lost(error).message)??
            }
        };
        self.addresses.push((view.clone(), address.clone()));
        Ok(address.place)
    }
}

fn start(
    spec: SidecarSpec,
    is_replacement: bool,
    started: &mut Vec<Sidecar>,
) -> Result<SidecarAddress, String> {
    let mut sidecar = Sidecar::start(spec)?;
    sidecar.is_replacement = is_replacement;
    let address = sidecar.address.clone();
    started.push(sidecar);
    Ok(address)
}

/// A proxy's side: serves requests until the leader hangs up. Returns the sidecars that it started.
pub fn serve(mut channel: Channel, own: &RankRequest, limit: Duration) -> Vec<Sidecar> {
    let mut sidecars = Vec::new();
    while let Ok(request) = channel.receive(limit) {
        // If the leader has gone, the wait for its answer says so.
        let _ = match request {
            ViewRequest::ReadGpus { need_order, purpose } => channel
                .send(&read_gpus(&Env::capture(), &own.settings, need_order, purpose), IO_TIMEOUT),
            ViewRequest::Start(spec) => {
                channel.send(&start(spec, false, &mut sidecars), IO_TIMEOUT)
            }
        };
    }
    sidecars
}
