package upgrade

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

var identity = fact{
	name: "the ids of the cluster and of a topic that has grown",
	write: func(s *stage) {
		s.CreateTopic("grown", 2)
		s.quipu("", "topic", "alter", "grown", "--partitions", "3")
		s.put("grown", &kgo.Record{Partition: 2, Value: []byte("in the added partition")})
		s.note("ids", idsOf(s, "grown"))
	},
	find: func(s *stage) {
		same(s.T, "the ids", noted[string](s, "ids"), idsOf(s, "grown"))
		same(s.T, "the ends", map[int32]int64{0: 0, 1: 0, 2: 1}, s.Ends("grown"))
	},
	use: func(s *stage) { // a partition that was never written has no folder
		s.put("grown", &kgo.Record{Partition: 0})
		same(s.T, "the ends", map[int32]int64{0: 1, 1: 0, 2: 1}, s.Ends("grown"))
	},
}

func idsOf(s *stage, topic string) string {
	metadata, err := s.Node(1).Metadata(topic)
	s.check(err)
	return fmt.Sprintf("cluster %s, topic %x", *metadata.ClusterID, metadata.Topics[0].TopicID)
}

// ownSettings has one resource of each kind, and all that is set on it.
var ownSettings = []struct {
	kind   kmsg.ConfigResourceType
	name   string
	source kmsg.ConfigSource
	values map[string]string
}{
	{kmsg.ConfigResourceTypeTopic, "tuned", kmsg.ConfigSourceDynamicTopicConfig, map[string]string{
		"max.message.bytes": "2000", "message.timestamp.type": "LogAppendTime", "flush.messages": "1", "min.insync.replicas": "1",
	}},
	{kmsg.ConfigResourceTypeBroker, "", kmsg.ConfigSourceDynamicDefaultBrokerConfig, map[string]string{"log.retention.ms": "1209600000"}},
	{kmsg.ConfigResourceTypeBroker, "1", kmsg.ConfigSourceDynamicBrokerConfig, map[string]string{"leader.replication.throttled.rate": "5000000"}},
	{kmsg.ConfigResourceTypeGroupConfig, "modern", kmsg.ConfigSourceGroupConfig, map[string]string{"consumer.session.timeout.ms": "30000"}},
}

var settingsOfEachKind = fact{
	name: "settings of a topic, the cluster, a node and a group",
	write: func(s *stage) {
		s.CreateTopic("tuned", 1, "segment.ms=3600000")
		s.quipu("", "topic", "alter", "tuned", "--unset", "segment.ms")
		for _, own := range ownSettings {
			resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: own.kind, ResourceName: own.name}
			for name, value := range own.values {
				resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
			}
			response, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}).RequestWith(s.ctx(), s.Client())
			s.check(err)
			s.check(kerr.ErrorForCode(response.Resources[0].ErrorCode))
		}
	},
	find: func(s *stage) {
		for _, own := range ownSettings {
			response, err := s.Node(1).Ask(&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: own.kind, ResourceName: own.name}}})
			s.check(err)
			got := map[string]string{}
			for _, setting := range response.(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
				if setting.Source == own.source {
					got[setting.Name] = *setting.Value
				}
			}
			same(s.T, fmt.Sprintf("the settings of %v %q", own.kind, own.name), own.values, got)
		}
	},
	use: func(s *stage) {
		client := s.Client(kgo.DefaultProduceTopic("tuned"), kgo.ProducerBatchCompression(kgo.NoCompression()))
		if err := client.ProduceSync(s.ctx(), kgo.SliceRecord(make([]byte, 3000))).FirstErr(); !errors.Is(err, kerr.MessageTooLarge) {
			s.Errorf("a record above max.message.bytes gets %v", err)
		}
		s.put("tuned", kgo.StringRecord("stamped"))
		if after := s.Read("tuned")[0].Timestamp.Sub(s.manifest.Written); after < clockLead || after > transactionTimeout {
			s.Errorf("the node stamps a record %v after the folder was written: its clock is not the test's, or the setting is lost", after)
		}
	},
}

var usersAndACLs = fact{
	name: "users and ACLs",
	write: func(s *stage) {
		for _, topic := range []string{"shop.orders", "shop.secrets"} {
			s.CreateTopic(topic, 1)
		}
		for _, user := range []string{"shop", "former"} {
			s.quipu("first password\n", "user", "create", user)
		}
		s.quipu("second password\n", "user", "passwd", "shop")
		for _, command := range []string{
			"user delete former",
			"acl allow shop write --topic shop.*",
			"acl deny shop write --topic shop.secrets",
			"acl allow shop read --group shop --host 127.0.0.1",
			"acl allow CN=till,O=example describe --cluster",
			"acl allow former write --transactional-id former",
			"acl remove former",
		} {
			s.quipu("", strings.Fields(command)...)
		}
	},
	find: func(s *stage) {
		users, err := s.Admin().DescribeUserSCRAMs(s.ctx())
		s.check(err)
		same(s.T, "the users", []string{"admin", "shop"}, slices.Sorted(maps.Keys(users)))
		same(s.T, "the ACLs", []string{
			"User:CN=till,O=example * ALLOW DESCRIBE CLUSTER LITERAL kafka-cluster",
			"User:admin * ALLOW ALL CLUSTER LITERAL kafka-cluster",
			"User:admin * ALLOW ALL GROUP LITERAL *",
			"User:admin * ALLOW ALL TOPIC LITERAL *",
			"User:admin * ALLOW ALL TRANSACTIONAL_ID LITERAL *",
			"User:shop * ALLOW WRITE TOPIC PREFIXED shop.",
			"User:shop * DENY WRITE TOPIC LITERAL shop.secrets",
			"User:shop 127.0.0.1 ALLOW READ GROUP LITERAL shop",
		}, aclsOf(s))
		right := scram.Auth{User: "shop", Pass: "second password"}
		for _, login := range []sasl.Mechanism{right.AsSha256Mechanism(), right.AsSha512Mechanism(), plain.Auth{User: right.User, Pass: right.Pass}.AsMechanism()} {
			s.check(s.ClientAs(login).Ping(s.ctx()))
		}
	},
	use: func(s *stage) {
		for _, user := range []string{"shop", "former"} {
			if err := s.ClientAs(plain.Auth{User: user, Pass: "first password"}.AsMechanism()).Ping(s.ctx()); !errors.Is(err, kerr.SaslAuthenticationFailed) {
				s.Errorf("a login of %s with a password that has gone gets %v", user, err)
			}
		}
		shop := s.ClientAs(plain.Auth{User: "shop", Pass: "second password"}.AsMechanism())
		for topic, want := range map[string]error{"shop.orders": nil, "shop.secrets": kerr.TopicAuthorizationFailed, "grown": kerr.TopicAuthorizationFailed} {
			if err := shop.ProduceSync(s.ctx(), &kgo.Record{Topic: topic}).FirstErr(); !errors.Is(err, want) {
				s.Errorf("a write to %s gets %v, want %v", topic, err, want)
			}
		}
	},
}

func aclsOf(s *stage) (acls []string) {
	everything := kadm.NewACLs().AnyResource().Allow().AllowHosts().Deny().DenyHosts().Operations().ResourcePatternType(kadm.ACLPatternAny)
	results, err := s.Admin().DescribeACLs(s.ctx(), everything)
	s.check(err)
	for _, result := range results {
		s.check(result.Err)
		for _, acl := range result.Described {
			acls = append(acls, fmt.Sprintf("%s %s %v %v %v %v %s", acl.Principal, acl.Host, acl.Permission, acl.Operation, acl.Type, acl.Pattern, acl.Name))
		}
	}
	slices.Sort(acls)
	return acls
}

var deletedTopics = fact{
	name: "a deleted topic, and one that was made again",
	write: func(s *stage) {
		for _, topic := range []string{"deleted", "remade"} {
			s.CreateTopic(topic, 1)
			s.put(topic, kgo.StringRecord("old"), kgo.StringRecord("old"))
			s.quipu("", "topic", "delete", topic)
		}
		s.CreateTopic("remade", 1)
		s.put("remade", kgo.StringRecord("new"))
	},
	find: func(s *stage) {
		s.Quipu("", "topic", "describe", "deleted").Fails(1, "does not exist")
		s.holds("remade", "0:=new")
	},
	use: func(s *stage) {
		s.CreateTopic("deleted", 1)
		s.put("deleted", kgo.StringRecord("new"))
		s.holds("deleted", "0:=new")
	},
}
