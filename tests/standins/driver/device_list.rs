//! The devices that CUDA shows a process. Written apart from gpurun's own reading of the mask, so
//! that each checks the other.

use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

use crate::{FakeGpu, MACHINE};

/// The devices by ordinal. `served` is the mask of the MPS daemon, which renumbers its clients' devices.
pub fn visible(served: Option<&str>) -> Vec<FakeGpu> {
    let mut cards: Vec<FakeGpu> =
        MACHINE.gpus.iter().filter(|card| crate::can_open(card) && !card.lost).cloned().collect();
    cards.sort_by_key(|card| card.bus);
    if std::env::var("CUDA_DEVICE_ORDER").as_deref() != Ok("PCI_BUS_ID") {
        cards.sort_by_key(|card| std::cmp::Reverse(card.speed));
    }
    if let Some(mask) = served.filter(|mask| !mask.is_empty()) {
        cards = through(&cards, mask);
    }
    let mut visible =
        std::env::var("CUDA_VISIBLE_DEVICES").map_or(cards.clone(), |mask| through(&cards, &mask));
    // A card in MIG mode shows its first slice. Before driver 570, a process with a slice sees nothing else.
    visible = visible.iter().map(|card| card.slices.first().unwrap_or(card).clone()).collect();
    let slice = visible.iter().find(|card| card.uuid.starts_with("MIG-"));
    if let Some(slice) = slice.filter(|_| crate::branch(&MACHINE.module) < 570) {
        visible = vec![slice.clone()];
    }
    if MACHINE.swaps_devices {
        let other =
            |card: &FakeGpu| cards.iter().find(|other| other.uuid != card.uuid).unwrap().clone();
        visible = visible.iter().map(other).collect();
    }
    visible
}

fn through(cards: &[FakeGpu], mask: &str) -> Vec<FakeGpu> {
    let mut chosen: Vec<FakeGpu> = Vec::new();
    for entry in mask.split(',') {
        let all = cards.iter().chain(cards.iter().flat_map(|card| &card.slices));
        let matches: Vec<&FakeGpu> = match entry.parse::<usize>() {
            Ok(index) => cards.get(index).into_iter().collect(),
            Err(_) => all.filter(|card| entry.len() > 4 && card.uuid.starts_with(entry)).collect(),
        };
        let [card] = matches[..] else { break };
        if chosen.iter().any(|earlier| earlier.uuid == card.uuid) {
            return Vec::new();
        }
        chosen.push(card.clone());
    }
    chosen
}

/// Becomes a client of the MPS daemon if one listens, and returns the connection and the daemon's
/// mask. Like the real library it says nothing when there is none or the folder's name is too long.
pub fn join_mps() -> Result<Option<(OwnedFd, String)>, u32> {
    const MPS_CONNECTION_FAILED: u32 = 805;
    let Some(socket) = connect_to_daemon() else { return Ok(None) };
    let mut reply = [0; 4096];
    let (length, _) = net::send(&socket, b"client", net::SendFlags::NOSIGNAL)
        .and_then(|_| net::recv(&socket, &mut reply, net::RecvFlags::empty()))
        .map_err(|_| MPS_CONNECTION_FAILED)?;
    let reply = String::from_utf8_lossy(&reply[..length]);
    let mask = reply.strip_prefix("mask=").ok_or(MPS_CONNECTION_FAILED)?;
    Ok(Some((socket, mask.to_owned())))
}

fn connect_to_daemon() -> Option<OwnedFd> {
    let folder = std::env::var("CUDA_MPS_PIPE_DIRECTORY").unwrap_or("/tmp/nvidia-mps".into());
    if folder.len() >= 99 {
        return None;
    }
    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).ok()?;
    net::connect(&socket, &SocketAddrUnix::new(format!("{folder}/control")).ok()?).ok()?;
    Some(socket)
}
