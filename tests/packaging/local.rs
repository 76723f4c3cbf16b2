//! A program that uses only the `local` feature.

fn main() {
    let broker = ringpost::local::Broker::new();
    let orders = broker.subscribe_pattern(ringpost::Pattern::regex(r"(?i)^ORDERS\.\pL+\b").unwrap());
    broker.publish_deferred("orders.eu", 42);
    assert_eq!(orders.poll(), Some(42));
}
