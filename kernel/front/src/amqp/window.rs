//! A link group's counts of transfer frames and deliveries.

use highbar_amqp::Flow;

use super::output::Output;

/// Link credit and TCP hold a peer back, so our window is as wide as may be.
pub const WINDOW: u32 = i32::MAX.cast_unsigned();

#[derive(Default)]
pub struct Window {
    pub channel: u16,
    pub next_incoming_id: u32,
    pub next_outgoing_id: u32,
    pub next_delivery_id: u32,
    /// How many more transfer frames the peer has room for.
    pub peer_room: u32,
}

impl Window {
    /// Sends the group's state, with whatever `link` says of a link.
    pub fn write_flow(&self, link: Flow<'_>, output: &mut Output) {
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: WINDOW,
            ..link
        };
        output.frame(self.channel, &flow);
    }

    pub fn count_frame(&mut self) {
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        self.peer_room -= 1;
    }
}
