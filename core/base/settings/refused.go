package settings

const (
	onlyPEM       = "Keys and certificates are read from PEM files."
	noPasswords   = "A key is read from a PEM file without a password. Let only the node's user read that file."
	noPlugins     = "Quipu loads no Java classes."
	noJavaTLS     = "TLS is Go's, in version 1.2 or later, with Go's cipher suites."
	noListeners   = "The setting listeners is for clients alone. Nodes reach each other at --peer-listen."
	noOtherLogins = "Clients log in with PLAIN, SCRAM, OAUTHBEARER or a certificate."
	noStreams     = "Quipu has no Streams groups."
	peerSecurity  = "Use peer.secret.file or peer.ssl.truststore.location."
	useVoters     = "Use --voters."
	useData       = "Use --data."
	useID         = "Use --id."
	useKeystore   = "Use ssl.keystore.location."
	useMetrics    = "Use --http, which serves /metrics."
)

// refusedRows are Kafka's broker settings that promise behaviour which Quipu lacks.
// A node that ignored one would let in whom it was told to keep out, delete what it
// was told to keep, or be somewhere else than its operator thinks.
var refusedRows = []row[Node]{
	defaultOnly[Node]("log.cleaner.enable", booleans, "true", "The internal topics need compaction."),
	defaultOnly[Node]("controlled.shutdown.enable", booleans, "true", "A node that is told to stop always hands over its partitions."),
	defaultOnly[Node]("transaction.partition.verification.enable", booleans, "true", "Without the check a late write can leave a transaction open for ever."),
	defaultOnly[Node]("transaction.two.phase.commit.enable", booleans, "false", "A transaction cannot be prepared for an outside coordinator."),
	defaultOnly[Node]("max.connection.creation.rate", ints(0), "2147483647", "Connections are limited by number, not by rate."),
	defaultOnly[Node]("max.connections.per.ip.overrides", texts, "", "max.connections.per.ip is the same for every address."),
	defaultOnly[Node]("controller.quorum.auto.join.enable", booleans, "false", "Use quipu node promote."),
	defaultOnly[Node]("group.coordinator.rebalance.protocols", protocolLists, "classic,consumer", "These two protocols and share groups are always served, and no other."),
	defaultOnly[Node]("group.consumer.assignors", orderedLists, "uniform,range", "These two assignors are always offered, and uniform is the default."),
	defaultOnly[Node]("remote.log.storage.system.enable", booleans, "false", noTiers),
	defaultOnly[Node]("unstable.api.versions.enable", booleans, "false", "Quipu serves only Kafka's stable APIs.").internal(),
	defaultOnly[Node]("unstable.feature.versions.enable", booleans, "false", "Quipu has feature levels of its own.").internal(),

	refused[Node]("node.id", useID),
	refused[Node]("broker.id", useID),
	refused[Node]("log.dir", useData),
	refused[Node]("log.dirs", useData),
	refused[Node]("metadata.log.dir", useData),
	refused[Node]("process.roles", "Every node is a broker, and the voters elect the controller among themselves."),
	refused[Node]("controller.quorum.voters", useVoters),
	refused[Node]("controller.quorum.bootstrap.servers", useVoters),
	refused[Node]("zookeeper.*", "The nodes keep the metadata themselves. "+useVoters),
	refused[Node]("controller.listener.names", noListeners),
	refused[Node]("inter.broker.listener.name", noListeners),
	refused[Node]("early.start.listeners", noListeners),

	refused[Node]("metric.reporters", useMetrics),
	refused[Node]("kafka.metrics.reporters", useMetrics),
	refused[Node]("alter.config.policy.class.name", noPlugins),
	refused[Node]("create.topic.policy.class.name", noPlugins),
	refused[Node]("client.quota.callback.class", noPlugins),
	refused[Node]("config.providers", noPlugins),
	refused[Node]("config.providers.*", noPlugins),
	refused[Node]("remote.log.metadata.manager.*", noTiers),
	refused[Node]("remote.log.storage.manager.*", noTiers),
	defaultOnly[Node]("group.share.assignors", textLists, "simple", "Each member is assigned every partition of its topics."),
	refused[Node]("group.share.dlq.manager.class.name", noPlugins),
	refused[Node]("group.share.persister.class.name", noPlugins),
	refused[Node]("group.streams.assignors", noStreams),
	refused[Node]("group.streams.topology.description.plugin.class", noStreams),

	defaultOnly[Node]("ssl.keystore.type", texts, "PEM", onlyPEM),
	defaultOnly[Node]("ssl.truststore.type", texts, "PEM", onlyPEM),
	defaultOnly[Node]("principal.builder.class", texts, "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder", noPlugins),
	defaultOnly[Node]("ssl.protocol", texts, "TLSv1.3", noJavaTLS),
	defaultOnly[Node]("ssl.enabled.protocols", textLists, "TLSv1.2,TLSv1.3", noJavaTLS),
	defaultOnly[Node]("ssl.cipher.suites", textLists, "", noJavaTLS),
	defaultOnly[Node]("ssl.keymanager.algorithm", texts, "SunX509", noJavaTLS),
	defaultOnly[Node]("ssl.trustmanager.algorithm", texts, "PKIX", noJavaTLS),
	defaultOnly[Node]("ssl.endpoint.identification.algorithm", texts.inAnyCase(), "https", "A peer's certificate must name its host."),

	refused[Node]("ssl.key.password", noPasswords),
	refused[Node]("ssl.keystore.password", noPasswords),
	refused[Node]("ssl.truststore.password", onlyPEM),
	refused[Node]("ssl.keystore.key", useKeystore),
	refused[Node]("ssl.keystore.certificate.chain", useKeystore),
	refused[Node]("ssl.truststore.certificates", "Use ssl.truststore.location."),
	refused[Node]("ssl.engine.factory.class", noPlugins),
	refused[Node]("ssl.provider", noPlugins),
	refused[Node]("ssl.secure.random.implementation", noPlugins),
	refused[Node]("security.providers", noPlugins),
	refused[Node]("authorizer.class.name", "ACLs apply whenever clients authenticate."),
	refused[Node]("security.inter.broker.protocol", peerSecurity),
	refused[Node]("sasl.mechanism.inter.broker.protocol", peerSecurity),
	refused[Node]("sasl.mechanism.controller.protocol", peerSecurity),
	refused[Node]("sasl.jaas.config", "Users are kept in the cluster. Use first.admin.password.file and `quipu user`."),
	refused[Node]("sasl.client.callback.handler.class", noPlugins),
	refused[Node]("sasl.server.callback.handler.class", noPlugins+" OAUTHBEARER needs only sasl.oauthbearer.jwks.endpoint.url, and the expected issuer and audience."),
	refused[Node]("sasl.login.callback.handler.class", noPlugins),
	refused[Node]("sasl.login.class", noPlugins),
	refused[Node]("sasl.kerberos.*", noOtherLogins),
	refused[Node]("sasl.oauthbearer.*", "A node checks tokens, and never asks for one. Only the settings for checking them are taken."),
	refused[Node]("delegation.token.secret.key", noOtherLogins),
}
